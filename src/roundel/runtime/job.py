"""This process as one rank of a job."""

from __future__ import annotations

import os
import time
import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

from ..engine import segment
from ..engine.native import abandon, is_running, limit_spares, wait_any
from ..engine.segment import Life, Notice
from ..errors import DeadlockError, MismatchError, RoundelError
from ..selection.selector import Limits, Selector, Tuned
from . import faults
from .attachment import Attachment, Cluster, jobs
from .heap import Heap, spare_bytes
from .settings import Settings
from .supervisor import TICK, Retired, Supervisor

_LAST_WORDS = 0.5
"""Seconds that a rank which is leaving spends on packets that are still waiting for room."""


class Numbering(dict[Hashable, int]):
    """How often each group has been made that its members make without a word to each other."""

    _first = 0

    def __missing__(self, key: Hashable) -> int:
        return self._first

    def skip_to(self, number: int) -> None:
        """All ranks do this alike, after a failure that may have left their counts unequal."""
        self.clear()
        self._first = number


class Job(Attachment):
    def __init__(
        self,
        fd: int,
        rank: int,
        *,
        timeout: float | None = None,
        cluster: Cluster | None = None,
        background: bool = True,
    ) -> None:
        super().__init__(fd, rank, cluster, background)
        self.timeout = timeout
        self.state: dict[Any, Any] = {}
        self.made = Numbering()
        self.after_close: Callable[[], None] | None = None
        """Is called whenever one of its communicators has been closed."""
        fullest = max(Counter(self.cluster.hosts).values())
        self.selector = Selector(self.cluster.crowding, _tuning(self.settings), limits_for(fullest))
        self.supervisor = Supervisor(self)
        self.engine.supervise(self.supervisor, TICK if timeout is None else timeout)
        most_spare = spare_bytes(self.segment.layout.ranks)
        limit_spares(most_spare)
        self.heap = Heap(self.engine, self.segment.layout.heap_bytes, most_spare)
        jobs.add(self)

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
        self._leave(well=True, lingers=linger)
        while linger and self.engine.lives().count(Life.ALIVE) > 1:
            self.engine.wait_any((), self.wait_nudging((), TICK), True)
        self._say_last_words()
        if late := self.unreported():
            raise late
        if lost := faults.unreceived(self):
            warnings.warn_explicit(lost, None, "roundel", 0)

    def unreported(self) -> RoundelError | None:
        """What went wrong without any call of this rank raising it."""
        fault = self.engine.unreported()
        return faults.unreported(faults.Fault(*fault), self) if fault else None

    def fail(self, reason: str) -> None:
        """End badly. `reason` follows the rank's name, as in "raised ValueError: no"."""
        if self.ended:
            return
        with suppress(OSError):
            self.post(Notice.REASON, reason[:1000].encode(errors="replace"))
        self._leave(well=False, lingers=False)
        self._say_last_words()

    def _complete_pending(self) -> None:
        """All but the receives that nothing has met, and the calls that daemon threads are in."""
        running = dict.fromkeys(request for request, _ in self.engine.needs())
        pending = [request for request in running if not abandon(request)]
        was_stuck = False
        for request in pending:
            try:
                request.wait()
            except MismatchError:
                raise
            except DeadlockError:  # finding one takes a second, so find the others all at once
                with suppress(DeadlockError):
                    while not was_stuck and (rest := tuple(filter(is_running, pending))):
                        wait_any(rest, None)
                was_stuck = True
            except RoundelError:
                pass  # nobody wants this result, and whoever caused the failure reports it

    def _leave(self, well: bool, lingers: bool) -> None:
        self.ended, self.failed = True, not well
        self.heap.close()
        self.engine.leave(well, lingers)
        self.supervisor.stop_background(wait=well)
        # The supervisor refers to the engine, which would keep both alive for ever.
        self.engine.supervise(Retired(), TICK)

    def _say_last_words(self) -> None:
        deadline = time.monotonic() + _LAST_WORDS
        while self.engine.has_backlog() and time.monotonic() < deadline:
            self.engine.wait_any((), 0.001, False)


def limits_for(ranks: int) -> Limits:
    """The engine's limits among so many ranks of a machine. No limit of one host plays a part,
    since all ranks must choose alike."""
    layout = segment.lay_out(ranks, heap_bytes=1 << 30)
    return Limits(
        layout.longest_eager,
        segment.EAGER_BETWEEN_MACHINES,
        segment.LONGEST_RECORD,
        layout.multicast_bytes,
        segment.FEWEST_READERS,
    )


def _tuning(settings: Settings) -> Tuned | None:
    if not settings.tuning:
        return None
    from ..selection.tuning import parse  # here, so that a rank with no tuning starts sooner

    return parse(settings.tuning)


def _disown() -> None:
    """Keep a rank's fork from ending the rank, and from holding its memory after it."""
    for job in list(jobs):
        job.ended = True
        with suppress(OSError):
            os.close(job.segment.fd)
    jobs.clear()


os.register_at_fork(after_in_child=_disown)
