"""This process as one rank of a job."""

from __future__ import annotations

import os
import threading
import time
import weakref
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..engine.native import Engine, allow_readers, limit_cache
from ..engine.segment import Life, Notice, Segment
from ..errors import MismatchError, RoundelError
from ..selection.selector import Selector, Tuned
from . import faults
from .group import Group
from .heap import Heap
from .settings import Settings
from .supervisor import TICK, Retired, Supervisor

_LAST_WORDS = 0.5
"""Seconds that a rank which is leaving spends on packets that are still waiting for room."""

_jobs: weakref.WeakSet[Job] = weakref.WeakSet()


class Cluster(NamedTuple):
    """Where the ranks of a job on several machines are."""

    places: Sequence[int]
    """Each rank's place in this machine's segment, or -1 if the route leads to it."""
    hosts: Sequence[int]
    """A number for each rank's machine."""
    crowding: float
    """Ranks per core on the fullest machine."""
    crowded: bool
    """Whether this machine has more ranks than cores."""


class Job:
    """Attaches to the segment `fd` as `rank`, and takes over the descriptor.

    A record lock on it shows that the rank lives. Closing any descriptor of the same file would
    drop that lock. Without `background`, the job never gets a thread of its own.
    """

    def __init__(
        self,
        fd: int,
        rank: int,
        *,
        timeout: float | None = None,
        cluster: Cluster | None = None,
        background: bool = True,
    ) -> None:
        self.segment = Segment(fd)
        settings = Settings.parse(self.segment.settings)
        here = self.segment.layout.ranks
        self.cluster = cluster or Cluster(
            range(here), [0] * here, here / settings.cores, here > settings.cores
        )
        self.rank = rank
        self.timeout = timeout
        self.background = background
        self.after_close: Callable[[], None] | None = None
        """Is called whenever one of its communicators has been closed."""
        self.selector = Selector(self.cluster.crowding, _tuning(settings))
        if settings.ancestor != os.getpid():
            allow_readers(settings.ancestor)
        limit_cache(settings.cache_bytes)
        self.engine = Engine(
            fd,
            self.segment.layout.for_engine(),
            rank,
            array("i", self.cluster.places).tobytes(),
            self.cluster.crowded,
            int.from_bytes(os.urandom(8)),
        )
        self.supervisor = Supervisor(self)
        self.engine.supervise(self.supervisor, TICK if timeout is None else timeout)
        self.heap = Heap(self.engine, self.segment.layout.heap_bytes)
        self.ended = self.failed = False
        self.size = len(self.cluster.places)
        self.world = Group(self, 1, range(self.size), "world")
        _jobs.add(self)

    def finish(self, linger: bool = True) -> None:
        """End well: complete what is pending and say goodbye.

        With `linger`, wait for the other ranks to end too. Only then is it certain that no
        disagreement or skipped call went unnoticed; if one did, this raises its error.
        """
        if self.ended:
            return
        try:
            self._complete_pending()
        except BaseException as error:
            self.fail(f"raised {type(error).__name__} while it completed its requests")
            raise
        self._leave(well=True)
        while linger and self.engine.lives().count(Life.ALIVE) > 1:
            self.engine.wait_any((), TICK, True)
        self._say_last_words()
        if late := self.unreported():
            raise late

    def unreported(self) -> RoundelError | None:
        """What went wrong without any call of this rank raising it."""
        fault = self.engine.unreported()
        return faults.unreported(faults.Fault(*fault), self) if fault else None

    def serve_others(self) -> bool:
        """Poll the other jobs that have no thread to do so. True if they have work left."""
        if threading.current_thread() is not threading.main_thread():
            return False  # MPI may forbid it
        others = [job for job in list(_jobs) if not (job is self or job.background or job.ended)]
        for job in others:
            job.engine.wait_any((), 0, True)
        return any(job.engine.snapshot()[2] for job in others)

    def fail(self, reason: str) -> None:
        """End badly. `reason` follows the rank's name, as in "raised ValueError: no"."""
        if self.ended:
            return
        with suppress(OSError):
            self.post(Notice.REASON, reason[:1000].encode(errors="replace"))
        self._leave(well=False)
        self._say_last_words()

    def post(self, notice: Notice, content: bytes, rank: int | None = None) -> bool:
        """Write on the board of a rank on this machine, which by default is this one."""
        place = self.cluster.places[self.rank if rank is None else rank]
        return self.segment.post(place, notice, content)

    def read(self, rank: int, notice: Notice) -> bytes:
        """A notice on a rank's board. A rank on another machine has none."""
        place = self.cluster.places[rank]
        return self.segment.read(place, notice) if place >= 0 else b""

    def _complete_pending(self) -> None:
        for request in dict.fromkeys(request for request, _ in self.engine.snapshot()[2]):
            if request._cancel():
                continue
            try:
                request.wait()
            except MismatchError:
                raise
            except RoundelError:
                pass  # nobody wants this result, and whoever caused the failure reports it

    def _leave(self, well: bool) -> None:
        self.ended, self.failed = True, not well
        self.engine.leave(well)
        self.supervisor.stop_background(wait=well)
        # The supervisor refers to the engine, which would keep both alive for ever.
        self.engine.supervise(Retired(), TICK)

    def _say_last_words(self) -> None:
        deadline = time.monotonic() + _LAST_WORDS
        while self.engine.has_backlog() and time.monotonic() < deadline:
            self.engine.wait_any((), 0.001, False)


def _tuning(settings: Settings) -> Tuned | None:
    if not settings.tuning:
        return None
    from ..selection.tuning import parse  # here, so that a rank with no tuning starts sooner

    return parse(settings.tuning)


def _disown() -> None:
    """Keep a rank's fork from ending the rank, and from holding its memory after it."""
    for job in list(_jobs):
        job.ended = True
        with suppress(OSError):
            os.close(job.segment.fd)
    _jobs.clear()


os.register_at_fork(after_in_child=_disown)
