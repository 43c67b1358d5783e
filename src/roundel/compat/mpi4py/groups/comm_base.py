"""The impl of a communicator, and what every communicator can say about itself."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, TypeVar

from ....engine.native import Caller, as_int
from ....launch.join.world import world_job
from ....runtime import group as groups
from ....runtime.job import Job
from ....runtime.making import Maker
from ....runtime.messages import MAX_TAG
from ....runtime.signatures import digest
from ....runtime.values import Manner
from ..base import constants
from ..base.constants import ERR_COMM, ERR_ROOT, PROC_NULL, ROOT, UNDEFINED
from ..base.errors import Get_error_string, error, last_used_code, translate
from ..base.handles import Handle, Labelled, LabelledHandle
from ..base.info import Info
from .graphs import Topology
from .group import Group, compare


class Handler(NamedTuple):
    call: Callable[[Any, int], object]


class Errhandler(Handle[Handler], null="ERRHANDLER_NULL", invalid=constants.ERR_ERRHANDLER):
    """Only `Call_errhandler` consults one. A call that fails always raises."""

    def __new__(cls, errhandler: Errhandler | None = None) -> Any:
        return super().__new__(cls, errhandler)

    def _check_freeable(self) -> None:
        if not self:  # `Get_errhandler` hands out predefined ones, to be freed
            super()._check_freeable()


def _fatal(handle: object, code: int) -> None:
    print(f"fatal error: {Get_error_string(code)}", file=sys.stderr)
    abort(code)


ERRHANDLER_NULL = Errhandler._predefine("ERRHANDLER_NULL")
ERRORS_RETURN = Errhandler._predefine("ERRORS_RETURN", Handler(lambda comm, code: None))
ERRORS_ABORT = Errhandler._predefine("ERRORS_ABORT", Handler(_fatal))
ERRORS_ARE_FATAL = Errhandler._predefine("ERRORS_ARE_FATAL", Handler(_fatal))


class WithHandler(Labelled):
    """The impl of a communicator or of a window."""

    handler = ERRORS_RETURN._impl


W = TypeVar("W", bound=WithHandler)


class HandleWithHandler(LabelledHandle[W]):
    @classmethod
    def Create_errhandler(cls, errhandler_fn: Callable[[Any, int], None]) -> Errhandler:
        return Errhandler._of(Handler(errhandler_fn))

    def Get_errhandler(self) -> Errhandler:
        return Errhandler._of(self._impl.handler)

    def Set_errhandler(self, errhandler: Errhandler) -> None:
        self._impl.attributes, errhandler._impl.call  # noqa: B018 - refuses null handles
        self._impl.handler = Errhandler._impl_of(errhandler)


class CommImpl(WithHandler, Caller):
    """It is also what remembers the communicator's calls."""

    topology: Topology | None = None
    manner: Manner | None = None
    """How its collectives treat objects, if not in the stand-in's own way."""
    attached: object = None
    """The buffer for buffered sends. They make copies of their own, and never use it."""

    def __init__(self, group: groups.Group) -> None:
        self.attributes = {}
        self.open(group)

    def open(self, group: groups.Group) -> None:
        Caller.__init__(self, group)
        self.group = group
        self.rank, self.size = group.rank, len(group.local)
        self.partners, self.inter = len(group.partners), group.inter

    @cached_property
    def hints(self) -> dict[str, str]:
        return {}

    @cached_property
    def locks(self) -> dict[Hashable, threading.Lock]:
        return {}

    @cached_property
    def maker(self) -> Maker:
        return Maker(self.group, Manner(errors=translate))

    @cached_property
    def partitioned(self) -> CommImpl:
        """For partitioned messages, which never match others."""
        group = self.group
        return CommImpl(group.derive("partitioned", group.members, group.setting.first_group, ""))

    def lock(self, key: Hashable) -> threading.Lock:
        """Keeps threads from interleaving the calls that make up one collective."""
        return self.locks.get(key) or self.locks.setdefault(key, threading.Lock())

    def members(self, remote: bool = False) -> list[int]:
        indices = self.group.partners if remote else self.group.local
        return list(self.group.members[indices.start : indices.stop])

    def root(self, root: int) -> groups.Root:
        """The root as the runtime names it."""
        if 0 <= (root := as_int(root)) < self.partners:
            return root
        if self.inter and root in (ROOT, PROC_NULL):
            return groups.ROOT if root == ROOT else None
        raise error(ERR_ROOT, f"root is {root}, but the ranks are 0 to {self.partners - 1}")


class Unopened(CommImpl):
    """COMM_WORLD or COMM_SELF until its first use, so that importing `MPI` joins no job."""

    def __init__(self, name: str, members: Callable[[Job], Sequence[int]]) -> None:
        self.attributes = {}
        self.name, self._label, self._members = f"MPI_{name}", name, members

    def __getattr__(self, attribute: str) -> Any:
        with _opening:
            if isinstance(self, Unopened) and "group" not in vars(self):
                self.open(new_group(self._label, self._members(world_job())))
                self.__class__ = CommImpl  # type: ignore[assignment]
        return object.__getattribute__(self, attribute)


_opening = threading.Lock()


def new_group(
    name: str, members: Sequence[int], first_group: int = 0, salt: object = None
) -> groups.Group:
    """A group that no existing one holds. Its members give one `salt`, which is new to them."""
    identity = digest(repr((name, list(members), first_group, salt)))
    return groups.Group(world_job(), identity, members, name, first_group)


class CommBase(HandleWithHandler[CommImpl], null="COMM_NULL", invalid=ERR_COMM):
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

    def Call_errhandler(self, errorcode: int) -> None:
        self._impl.handler.call(self._narrowed(self._impl), errorcode)

    def Free(self) -> None:
        """This waits for no other rank, and operations that have been started go on."""
        self._check_freeable()
        self._delete_attributes()
        self._impl.group.close()
        self._forget()

    def Abort(self, errorcode: int = 0) -> NoReturn:
        """End the whole job."""
        abort(as_int(errorcode))


def abort(code: int) -> NoReturn:
    with suppress(OSError, ValueError, AttributeError):  # the streams may be closed, or None
        sys.stdout.flush()
    with suppress(OSError, ValueError):
        print(f"rank {world_job().rank} called Abort({code})", file=sys.stderr, flush=True)
    world_job().fail(f"called Abort({code})")
    os._exit(code % 256 or 1)
