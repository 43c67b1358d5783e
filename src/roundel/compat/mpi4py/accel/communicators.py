"""Give each of MPI's communicators a group of Roundel's, at its first blocking collective.

They are known by their handles, so it doesn't matter who made them or which object holds them.
All share one job, which the ranks of COMM_WORLD join as MPI starts.
"""

from __future__ import annotations

import itertools
import sys
import threading
import time
from array import array
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, Self

from ....engine.native import HandleTable, Request, fault_of
from ....errors import summary
from ....launch.join import mpi
from ....launch.join.mpi import library, talk
from ....launch.join.mpi.library import MPI, handle_width
from ....runtime.faults import Code, Fault
from ....runtime.group import Group
from ....runtime.job import Job
from ....runtime.signatures import digest
from ....runtime.values import Manner
from ..base import errors as own
from ..groups.comm_base import CommImpl
from . import errors, pickling

HINT = "roundel_accel"
"""The key of an `Info`. With the value "false", a communicator is left to MPI."""

_MOST_IDLE = 8
_NO_JOB = "the ranks have not met"


def translate(
    found: BaseException, request: Request, first: Callable[..., Any] = own.translate
) -> BaseException | None:
    """`first` gives the stand-in's form of the error."""
    if (fault := fault_of(request)) and Fault(*fault).code == Code.SHRANK:
        return errors.revoked(Fault(*fault).ranks[0])
    shown: BaseException | None = first(found, request)
    return errors.real(shown) if isinstance(shown, own.Error) else shown


class Served(CommImpl):
    manner = Manner(pickling.CODEC, translate, copies_at_root=True)

    @property
    def _impl(self) -> Self:
        return self


class Communicators:
    """`known` has a `Served` for each handle, or else says why it is left to MPI."""

    def __init__(self) -> None:
        self.known: dict[int, Served | str] = {}
        self.table = HandleTable(MPI.Comm, handle_width(MPI.Comm), self.known, self._find)
        self.job: Job | None = None
        self.world: Served | None = None
        self.opening: dict[int, tuple[float, str]] = {}
        """Since when this rank has waited for the others to come to a communicator; its name."""
        self._last_calls: dict[Group, int] = {}
        self.on_join: list[Callable[[], None]] = []
        self.on_leave: list[Callable[[], None]] = []
        self.shares_arrays = self._has_tried = False
        self._idle: list[Served] = []
        """Those of freed communicators. The next one of the same ranks takes over their plans."""
        self._deleting: set[int] = set()
        """The handles on which an attribute's `delete_fn` is running, as they are freed."""
        self._changing: list[int] = []
        """Those in `Set_attr` or `Delete_attr`, which call it too."""
        self._serials = itertools.count(1)
        self._turns: dict[int, threading.Lock] = {}
        """mpi4py lets threads call `bcast` and its like on one communicator at once."""

    def join(self) -> None:
        """Every rank of COMM_WORLD calls this at the same point."""
        if self._has_tried or not _is_running() or not library.may_call():
            return
        self._has_tried = True
        if MPI.COMM_WORLD.size == 1:
            return
        self.opening[0] = time.monotonic(), ""
        for action in self.on_join:
            action()
        try:
            held = mpi.join_beside()
        except Exception as error:  # one rank's makes all raise
            if MPI.COMM_WORLD.rank == 0:
                print(
                    f"roundel.accel: all calls are left to MPI, after {summary(error)}",
                    file=sys.stderr,
                )
            return
        finally:
            del self.opening[0]
        held.before_leaving = self._leave
        self.job = held.job
        if self.shares_arrays:
            self.job.heap.start_sharing()
        self.world = Served(Group.of_all(held.job, "COMM_WORLD"))

    def set_hint(self, comm: MPI.Comm, value: str) -> None:
        if value not in ("true", "false"):
            raise ValueError(f"the hint {HINT} must be 'true' or 'false', not {value!r}")
        handle = library.handle_of(comm)
        if comm != MPI.COMM_WORLD:
            comm.Set_attr(self._keyval(), handle)  # which forgets what was known
        self.known.pop(handle, None)
        if value == "false":
            self.known[handle] = f"the hint {HINT}=false"

    def revoke(self, comm: MPI.Comm) -> None:
        """End its collectives on every rank, as MPI has ended its own."""
        if isinstance(served := self.known.get(library.handle_of(comm)), Served):
            served.group.break_off(Code.SHRANK, served.group.job.rank)

    def delete(self, delete_fn: Callable[..., Any], comm: MPI.Comm, *args: Any) -> Any:
        """Call an attribute's `delete_fn`, which may make collectives as `comm` is freed.

        MPI would not tell us of that any more, and gives the handle to the next communicator.
        """
        handle = library.handle_of(comm)
        stays = handle in self._changing or comm == MPI.COMM_WORLD
        if stays or handle in self.known or handle in self._deleting:
            return delete_fn(comm, *args)
        self._deleting.add(handle)
        try:
            return delete_fn(comm, *args)
        finally:
            self._deleting.discard(handle)
            self._freed(comm, MPI.KEYVAL_INVALID, handle)

    def change(self, method: Callable[..., None], comm: MPI.Comm, *args: Any, **named: Any) -> None:
        self._changing.append(handle := library.handle_of(comm))
        try:
            method(comm, *args, **named)
        finally:
            self._changing.remove(handle)

    def calls_made(self) -> dict[Group, int]:
        """On each group that is open, or was when this rank left the job."""
        groups = [each.group for each in [*self.known.values()] if isinstance(each, Served)]
        return {group: group.upcoming for group in groups} if self.job else self._last_calls

    def _leave(self) -> None:
        try:
            for action in self.on_leave:
                action()
        finally:
            self._last_calls, self.job = self.calls_made(), None
            self.known.clear()

    def _find(self, comm: MPI.Comm, handle: int) -> Served | str:
        """All its ranks come here at the same call, and come to the same answer."""
        if not comm or not (self.job or _is_running()):
            return "MPI refuses it"
        with self._turns.setdefault(handle, threading.Lock()):
            found = self.known.get(handle) or self._open(comm)
            if found is not _NO_JOB and handle not in self.known:
                if comm not in (MPI.COMM_WORLD, MPI.COMM_SELF) and handle not in self._deleting:
                    comm.Set_attr(self._keyval(), handle)
                self.known[handle] = found
        self._turns.pop(handle, None)
        return found

    def _open(self, comm: MPI.Comm) -> Served | str:
        if is_world := comm == MPI.COMM_WORLD:
            self.join()  # in case compiled code has initialised MPI
        if comm.Is_inter():
            return "an inter-communicator"
        if comm.Is_revoked():
            return "it has been revoked"
        if comm.size == 1:
            return "a communicator of one rank"
        if not self.job or not self.world or self.job.ended:
            return _NO_JOB
        if is_world:
            return self.world
        if not (members := _world_ranks(comm, self.world.group.members)):
            return "it has ranks from outside COMM_WORLD"
        return self._agree(self.job, comm, members)

    def _agree(self, job: Job, comm: MPI.Comm, members: Sequence[int]) -> Served:
        """Threads may come to communicators in any order, so only MPI can tell two of them apart.

        This is a non-blocking call, which no blocking one of compiled code's can be mixed up with.
        """
        idle = self._take_idle(members)
        token = hash((idle.group.identity, idle.group.upcoming)) >> 2 if idle else 0
        serial = next(self._serials) * job.size + job.rank
        votes = array("q", (token, -token, serial))
        name = comm.Get_name() or f"a communicator of {len(members)} ranks"
        self.opening[serial] = time.monotonic(), name
        try:
            request = comm.Iallreduce(MPI.IN_PLACE, [votes, MPI.INT64_T], MPI.MAX)
            # A rank that paused would hold up the others in each round.
            pauses = job.timeout is not None or job.cluster.crowded
            talk.wait(request, votes, meanwhile=partial(_refuse_revoked, comm), pauses=pauses)
        finally:
            del self.opening[serial]
        if idle and votes[0] == -votes[1]:
            idle.group.name = name
            return idle
        if idle:
            idle.group.close()
        return Served(Group(job, digest(f"accel {votes[2]}"), members, name))

    def _take_idle(self, members: Sequence[int]) -> Served | None:
        for idle in self._idle[::-1]:
            if idle.group.members == members:
                try:
                    self._idle.remove(idle)
                except ValueError:  # another thread was quicker
                    continue
                return idle
        return None

    @cache  # noqa: B019 - there is one of these, and it lasts
    def _keyval(self) -> int:
        return MPI.Comm.Create_keyval(delete_fn=self._freed)

    def _freed(self, comm: MPI.Comm, keyval: int, handle: int) -> None:
        served = self.known.pop(handle, None)
        if not isinstance(served, Served) or served.group.job.ended:
            return
        if served.group.is_broken:
            served.group.close()
            return
        self._idle.append(served)
        if len(self._idle) > _MOST_IDLE:
            self._idle.pop(0).group.close()


def _refuse_revoked(comm: MPI.Comm) -> None:
    """Open MPI's non-blocking collectives would wait for ever."""
    if comm.Is_revoked():
        raise MPI.Exception(MPI.ERR_REVOKED)


def _is_running() -> bool:
    return MPI.Is_initialized() and not MPI.Is_finalized()


def _world_ranks(comm: MPI.Comm, everyone: Sequence[int]) -> Sequence[int] | None:
    """None if any rank has none, as after spawning."""
    try:
        if comm.Compare(MPI.COMM_WORLD) == MPI.CONGRUENT:
            return everyone
    except MPI.Exception:  # it is from a session
        return None
    ours, world = comm.Get_group(), MPI.COMM_WORLD.Get_group()
    try:
        ranks = ours.Translate_ranks(None, world)
    except MPI.Exception:  # it is from a session
        return None
    finally:
        ours.Free()
        world.Free()
    return None if MPI.UNDEFINED in ranks else ranks
