"""The impl of a communicator, and what every communicator can say about itself."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cached_property
from operator import index
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from ....comm.collectives import Collectives, variant
from ....comm.communicator import Communicator
from ....launch.join.world import world
from ....runtime import group as groups
from ....runtime.group import Mode
from ....runtime.messages import MAX_TAG
from ....runtime.signatures import digest
from ..base import constants
from ..base.constants import ERR_COMM, ERR_ROOT, PROC_NULL, ROOT, UNDEFINED
from ..base.errors import Get_error_string, error, last_used_code
from ..base.handles import Handle, Labelled, LabelledHandle
from ..base.info import Info
from .group import Group, compare

if TYPE_CHECKING:
    from .graphs import Topology


class Handler(NamedTuple):
    call: Callable[[Any, int], object]


class Errhandler(Handle[Handler], null="ERRHANDLER_NULL", invalid=constants.ERR_ERRHANDLER):
    """Only `Call_errhandler` consults one. A call that fails always raises."""

    def __new__(cls, errhandler: Errhandler | None = None) -> Any:
        return super().__new__(cls, errhandler)

    def _check_freeable(self) -> None:
        if not self:  # `Get_errhandler` hands out predefined ones, to be freed
            super()._check_freeable()


def _fatal(comm: CommBase, code: int) -> None:
    print(f"fatal error: {Get_error_string(code)}", file=sys.stderr)
    comm.Abort(code)


ERRHANDLER_NULL = Errhandler._predefine("ERRHANDLER_NULL")
ERRORS_RETURN = Errhandler._predefine("ERRORS_RETURN", Handler(lambda comm, code: None))
ERRORS_ABORT = Errhandler._predefine("ERRORS_ABORT", Handler(_fatal))
ERRORS_ARE_FATAL = Errhandler._predefine("ERRORS_ARE_FATAL", Handler(_fatal))


class CommImpl(Labelled):
    topology: Topology | None = None
    handler = ERRORS_RETURN._impl
    attached: object = None
    """The buffer for buffered sends. They make copies of their own, and never use it."""

    def __init__(self, communicator: Communicator) -> None:
        super().__init__()
        self.hints: dict[str, str] = {}
        self.locks: dict[Hashable, threading.Lock] = {}
        self.open(communicator)

    def open(self, communicator: Communicator) -> None:
        self.communicator = communicator
        self.group = group = communicator._group
        self.rank, self.size = communicator.rank, communicator.size
        self.partners = len(group.partners)
        self.first_partner = group.partners.start
        self.inter = bool(group.setting.first_group)
        self._variants: dict[tuple[Mode, str], Collectives[Any]] = {}
        self.blocking = self.collectives(Mode.BLOCKING)

    def collectives(self, mode: Mode, label: str = "") -> Collectives[Any]:
        found = self._variants.get((mode, label))
        if found is None:
            found = self._variants[mode, label] = variant(self.group, mode, flat=True, label=label)
        return found

    def lock(self, key: Hashable) -> threading.Lock:
        """Keeps threads from interleaving the calls that make up one lower-case collective."""
        return self.locks.get(key) or self.locks.setdefault(key, threading.Lock())

    @cached_property
    def partitioned(self) -> CommImpl:
        """For partitioned messages, which never match others."""
        group = self.group
        twin = group.derive("partitioned", group.members, group.setting.first_group, salt="")
        return CommImpl(Communicator(twin))

    def members(self, remote: bool = False) -> list[int]:
        indices = self.group.partners if remote else self.group.local
        return list(self.group.members[indices.start : indices.stop])

    def role(self, root: int) -> tuple[groups.Root, bool, bool]:
        """The root as `comm` names it, whether it is this rank, and whether it trades with this."""
        if 0 <= index(root) < self.partners:
            return int(root), root == self.rank and not self.inter, True
        if self.inter and root == ROOT:
            return groups.ROOT, True, False
        if self.inter and root == PROC_NULL:
            return None, False, False
        raise error(ERR_ROOT, f"root is {root}, but the ranks are 0 to {self.partners - 1}")


class Unopened(CommImpl):
    """COMM_WORLD or COMM_SELF until its first use, so that importing `MPI` joins no job."""

    def __init__(self, name: str, members: Callable[[Communicator], Sequence[int]]) -> None:
        Labelled.__init__(self)
        self.hints, self.locks = {}, {}
        self.name, self._label, self._members = f"MPI_{name}", name, members

    def __getattr__(self, attribute: str) -> Any:
        with _opening:
            if isinstance(self, Unopened) and "group" not in vars(self):
                self.open(Communicator(new_group(self._label, self._members(world()))))
                self.__class__ = CommImpl  # type: ignore[assignment]
        return object.__getattribute__(self, attribute)


_opening = threading.Lock()


def new_group(
    name: str, members: Sequence[int], first_group: int = 0, salt: object = None
) -> groups.Group:
    """A group that no existing one holds. Its members give one `salt`, which is new to them."""
    identity = digest(repr((name, list(members), first_group, salt)))
    return groups.Group(world()._group.job, identity, members, name, first_group)


class CommBase(LabelledHandle[CommImpl], null="COMM_NULL", invalid=ERR_COMM):
    def Get_size(self) -> int:
        return self._impl.size

    def Get_rank(self) -> int:
        return self._impl.rank

    def Get_group(self) -> Group:
        return Group._with(self._impl.members())

    def Is_inter(self) -> bool:
        return self._impl.inter

    def Is_intra(self) -> bool:
        return not self._impl.inter

    def Get_topology(self) -> int:
        topology = self._impl.topology
        return UNDEFINED if topology is None else topology.kind

    def Get_info(self) -> Info:
        return Info.Create(self._impl.hints)

    def Set_info(self, info: Info) -> None:
        self._impl.hints.update(info.items())

    size = property(Get_size)
    rank = property(Get_rank)
    group = property(Get_group)
    is_inter = property(Is_inter)
    is_intra = property(Is_intra)
    topology = property(Get_topology)
    is_topo = property(lambda self: self.Get_topology() != UNDEFINED)
    info = property(Get_info, Set_info)

    def Compare(self, comm: CommBase) -> int:
        a, b = self._impl, self._impl_of(comm)
        if a.inter != b.inter:
            return constants.UNEQUAL
        if a is b:
            return constants.IDENT
        likeness = (compare(a.members(remote), b.members(remote)) for remote in (False, True))
        return max(constants.CONGRUENT, *likeness)

    def Get_attr(self, keyval: int) -> Any:
        predefined = {
            constants.TAG_UB: MAX_TAG,
            constants.IO: constants.ANY_SOURCE,
            constants.WTIME_IS_GLOBAL: 0,
            constants.UNIVERSE_SIZE: None,
            constants.APPNUM: 0,
            constants.LASTUSEDCODE: last_used_code(),
        }
        return predefined[keyval] if self and keyval in predefined else super().Get_attr(keyval)

    @classmethod
    def Create_errhandler(cls, errhandler_fn: Callable[[Any, int], None]) -> Errhandler:
        return Errhandler._of(Handler(errhandler_fn))

    def Get_errhandler(self) -> Errhandler:
        return Errhandler._of(self._impl.handler)

    def Set_errhandler(self, errhandler: Errhandler) -> None:
        self._impl.attributes, errhandler._impl.call  # noqa: B018 - refuses null handles
        self._impl.handler = Errhandler._impl_of(errhandler)

    def Call_errhandler(self, errorcode: int) -> None:
        self._impl.handler.call(self._narrowed(self._impl), errorcode)

    def Free(self) -> None:
        """This waits for no other rank, and operations that have been started go on."""
        self._check_freeable()
        self._delete_attributes()
        self._impl.communicator.close()
        self._forget()

    def Abort(self, errorcode: int = 0) -> NoReturn:
        """End the whole job."""
        abort(index(errorcode))


def abort(code: int) -> NoReturn:
    with suppress(OSError, ValueError, AttributeError):  # the streams may be closed, or None
        sys.stdout.flush()
    with suppress(OSError, ValueError):
        print(f"rank {world().rank} called Abort({code})", file=sys.stderr, flush=True)
    world()._group.job.fail(f"called Abort({code})")
    os._exit(code % 256 or 1)
