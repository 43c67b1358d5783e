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
from functools import cache, wraps

from mpi4py.run import set_abort_status

from ....engine.native import Route, let_output_be_read
from ....engine.segment import Life
from ....errors import RoundelError
from ....runtime.job import Cluster, Job
from .. import ending, environment
from . import library
from .library import MPI
from .placement import attach
from .talk import pause


class _Closing(IntEnum):
    """`enum rd_mpi_closing`."""

    OPEN = 0
    CLOSED = 1
    BROKEN = 2


class Lease:
    """A job, and what it holds of MPI. This takes over the private communicator `line`."""

    def __init__(self, line: MPI.Intracomm, *, guest: bool) -> None:
        self.guest = guest
        """It came from `from_mpi`, and ends with its last communicator."""
        self._line = line
        self._route: Route | None = None
        try:
            self.job = attach(line, self._make_job)
        except (RoundelError, ValueError):  # all ranks raise these, and nothing is pending
            line.Free()
            raise
        if _needs_route(self.job.cluster):
            self._route = Route(self.job.engine, library.describe(line))
        else:
            line.Free()

    def _make_job(self, segment: int, cluster: Cluster) -> Job:
        return Job(
            segment,
            self._line.rank,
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
            self._line.Free()
        lives = engine.lives()
        if state is _Closing.BROKEN or max(lives) > Life.FINISHED:
            return _Closing.BROKEN
        return state if lives.count(Life.ALIVE) == 1 else _Closing.OPEN


class Leases:
    """Those of this process. Its `leave`, `drain` and `fail` are called at exit."""

    def __init__(self) -> None:
        self._leases: list[Lease] = []
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._is_shared = MPI.COMM_WORLD.size > 1
        self._unreported: RoundelError | None = None  # raised at exit
        # MPI_Finalize begins by deleting the attributes of COMM_SELF.
        self._key: int | None = MPI.Comm.Create_keyval(delete_fn=self._before_finalize)
        MPI.COMM_SELF.Set_attr(self._key, True)
        _precede_finalize(self._before_finalize)
        ending.end_around_world(self)

    def add(self, lease: Lease) -> None:
        with self._lock:
            self._leases.append(lease)

    def tidy(self) -> None:
        """Free what can be freed now, of the jobs whose communicators are all closed or gone."""
        if self._key is None or os.getpid() != self._pid or not library.may_call():
            return
        with self._lock:
            self._leave(lambda lease: lease.guest and not lease.job.engine.in_use())
            self._drain_once()

    def leave(self) -> None:
        self._leave(lambda lease: lease.guest)

    def drain(self) -> None:
        if self._key is not None and library.may_call():
            key, self._key = self._key, None
            self._drain_all()
            MPI.COMM_SELF.Delete_attr(key)
            MPI.Comm.Free_keyval(key)
        if self._unreported:
            raise self._unreported

    def fail(self, reason: str) -> None:
        for lease in list(self._leases):
            lease.job.fail(reason)

    def is_shared(self) -> bool:
        return not MPI.Is_finalized() and self._is_shared

    def _before_finalize(self, *attribute: object) -> None:
        if self._key is None or os.getpid() != self._pid:
            return
        self._key = None
        self._leave(lambda lease: True)
        if not self._drain_all():
            print(self._unreported or "A rank has failed, so MPI is aborted.", file=sys.stderr)
            sys.stdout.flush()
            let_output_be_read()
            MPI.COMM_WORLD.Abort(1)

    def _leave(self, is_due: Callable[[Lease], bool]) -> None:
        for lease in list(self._leases):
            if not lease.job.ended and is_due(lease):
                try:
                    lease.job.finish(linger=False)
                except RoundelError as error:
                    self._unreported = self._unreported or error

    def _drain_once(self) -> bool:
        """False if a job is broken."""
        sound = True
        for lease in [lease for lease in self._leases if lease.job.ended]:
            state = _Closing.BROKEN if lease.job.failed else lease.drain()
            sound &= state is not _Closing.BROKEN
            if state is _Closing.CLOSED:
                self._leases.remove(lease)
                self._unreported = self._unreported or lease.job.unreported()
        return sound

    def _drain_all(self) -> bool:
        """False after a failure. MPI_Finalize could then wait for ever, so MPI is aborted."""
        began = time.monotonic()
        with self._lock:
            while (sound := self._drain_once()) and self._leases:
                pause(time.monotonic() - began)
        if not sound:
            set_abort_status(1)
        return sound


@cache
def leases() -> Leases:
    return Leases()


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
    return min(cluster.places) < 0
