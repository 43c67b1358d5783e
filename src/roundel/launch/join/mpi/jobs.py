"""Keep the jobs that met through MPI, and end each before MPI ends.

A job ends in two steps. It *leaves*, which waits for nobody. It is *drained* once all its other
ranks have left too, and only then can its route and its MPI communicator be freed.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable
from enum import IntEnum
from functools import cache, partial, wraps

from mpi4py.run import set_abort_status

from ....engine.native import Route, keep_mpi_moving, leave_mpi_alone, let_output_be_read
from ....engine.segment import Life
from ....errors import RoundelError
from ....runtime.attachment import Cluster
from ....runtime.job import Job
from .. import ending, environment
from ..placement import attach
from . import library
from .library import MPI
from .talk import allgather, pause


class _Closing(IntEnum):
    """`enum rd_mpi_closing`."""

    OPEN = 0
    CLOSED = 1
    BROKEN = 2


class MpiJob:
    """A job, and what it holds of MPI. This takes over the private communicator `comm`.

    Its waits keep MPI moving. If they stand in for MPI's own, they are `restless`, and never sleep.
    """

    def __init__(self, comm: MPI.Intracomm, *, is_world: bool, restless: bool = False) -> None:
        self.is_world = is_world
        """If not, it came from `from_mpi`, and ends with its last communicator."""
        self.before_leaving: Callable[[], None] | None = None
        self._comm = comm
        self._route: Route | None = None
        try:
            self.job = attach(comm.rank, comm.size, partial(allgather, comm), self._make_job)
        except (RoundelError, ValueError):  # all ranks raise these, and nothing is pending
            comm.Free()
            raise
        keep_mpi_moving(self.job.engine, described := library.describe(comm), restless)
        if _needs_route(self.job.cluster):
            self._route = Route(self.job.engine, described)

    def _make_job(self, segment: int, rank: int, cluster: Cluster) -> Job:
        return Job(
            segment,
            rank,
            timeout=environment.time_limit(),
            cluster=cluster,
            background=library.allows_background() or not _needs_route(cluster),
        )

    def drain(self) -> _Closing:
        """One step for a job that has left. BROKEN if a failure keeps it from ever ending well."""
        engine = self.job.engine
        engine.wait_any((), 0, True)
        state = _Closing(self._route.close()) if self._route else _Closing.CLOSED
        if self._route and state is _Closing.CLOSED:
            self._route = None
        lives = engine.lives()
        if state is _Closing.BROKEN or max(lives) > Life.FINISHED:
            return _Closing.BROKEN
        if self._route or lives.count(Life.ALIVE) > 1 or not leave_mpi_alone(engine):
            return _Closing.OPEN
        self._comm.Free()
        return _Closing.CLOSED


class MpiJobs:
    """Those of this process. Its `leave`, `drain` and `fail` are called at exit."""

    def __init__(self) -> None:
        self._held: list[MpiJob] = []
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._is_shared = MPI.COMM_WORLD.size > 1
        self._unreported: RoundelError | None = None  # raised at exit
        # MPI_Finalize begins by deleting the attributes of COMM_SELF.
        self._key: int | None = MPI.Comm.Create_keyval(delete_fn=self._before_finalize)
        MPI.COMM_SELF.Set_attr(self._key, True)
        _precede_finalize(self._before_finalize)
        ending.end_around_world(self)

    def add(self, held: MpiJob) -> None:
        with self._lock:
            self._held.append(held)

    def tidy(self) -> None:
        """Free what can be freed now, of the jobs whose communicators are all closed or gone."""
        if self._key is None or os.getpid() != self._pid or not library.may_call():
            return
        with self._lock:
            self._leave(lambda held: not held.is_world and not held.job.engine.in_use())
            self._drain_once()

    def leave(self) -> None:
        self._leave(lambda held: not held.is_world)

    def drain(self) -> None:
        if self._key is not None and library.may_call():
            key, self._key = self._key, None
            self._drain_all()
            MPI.COMM_SELF.Delete_attr(key)
            MPI.Comm.Free_keyval(key)
        if self._unreported:
            raise self._unreported

    def fail(self, reason: str) -> None:
        for held in list(self._held):
            held.job.fail(reason)

    def is_shared(self) -> bool:
        return not MPI.Is_finalized() and self._is_shared

    def _before_finalize(self, *attribute: object) -> None:
        if self._key is None or os.getpid() != self._pid:
            return
        self._key = None
        self._leave(lambda held: True)
        if not self._drain_all():
            print(self._unreported or "A rank has failed, so MPI is aborted.", file=sys.stderr)
            sys.stdout.flush()
            let_output_be_read()
            MPI.COMM_WORLD.Abort(1)

    def _leave(self, is_due: Callable[[MpiJob], bool]) -> None:
        for held in list(self._held):
            if not held.job.ended and is_due(held):
                try:
                    if held.before_leaving:
                        held.before_leaving()
                    held.job.finish(linger=False)
                except RoundelError as error:
                    self._unreported = self._unreported or error

    def _drain_once(self) -> bool:
        """False if a job is broken."""
        sound = True
        for held in [held for held in self._held if held.job.ended]:
            state = _Closing.BROKEN if held.job.failed else held.drain()
            sound &= state is not _Closing.BROKEN
            if state is _Closing.CLOSED:
                self._held.remove(held)
                self._unreported = self._unreported or held.job.unreported()
        return sound

    def _drain_all(self) -> bool:
        """False after a failure. MPI_Finalize could then wait for ever, so MPI is aborted."""
        began = time.monotonic()
        with self._lock:
            while (sound := self._drain_once()) and self._held:
                pause(time.monotonic() - began)
        if not sound:
            set_abort_status(1)
        return sound


@cache
def mpi_jobs() -> MpiJobs:
    return MpiJobs()


def _precede_finalize(action: Callable[[], None]) -> None:
    """Make `MPI.Finalize()` call `action` first.

    No other thread may be inside MPI when MPI_Finalize begins, and ours might. The attribute on
    COMM_SELF is too late for that: MPICH has stopped taking its locks by then, and aborts.
    """
    finalize = MPI.Finalize

    @wraps(finalize)
    def finalize_afterwards() -> None:
        action()
        finalize()

    MPI.Finalize = finalize_afterwards


def _needs_route(cluster: Cluster) -> bool:
    return min(cluster.local_ranks) < 0
