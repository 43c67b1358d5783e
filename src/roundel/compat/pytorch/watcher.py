"""Threads that settle works which nobody may wait for, such as those behind futures."""

from __future__ import annotations

import threading
from contextlib import suppress
from queue import Empty, SimpleQueue

from ...engine.native import when_ended
from ...runtime.supervisor import TICK
from .work import Work

_IDLE_TICKS = 10
"""An idle thread must end, since no deadlock is looked for while it lives."""


class Watcher:
    """While any work is watched, one thread is free to take the next that ends.

    One is not enough for all, because a future's callbacks may themselves wait for futures, as
    those of DDP's PowerSGD hook do.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._works: dict[Work, None] = {}
        self._ended: SimpleQueue[Work | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._free = 0
        self._stopping = False

    def watch(self, work: Work) -> None:
        with self._lock:
            self._works[work] = None
            self._keep_one_free()
        for request in work.requests:
            when_ended(request, lambda _: self._ended.put(work))
        if not work.requests:
            self._ended.put(work)

    def stop(self, seconds: float) -> None:
        """Give the threads this long to end. No work may be running."""
        with self._lock:
            self._stopping = True
            for _ in self._threads:
                self._ended.put(None)
        while threads := [t for t in self._threads if t is not threading.current_thread()]:
            threads[0].join(seconds)
            with self._lock, suppress(ValueError):
                self._threads.remove(threads[0])

    def _keep_one_free(self) -> None:
        if self._works and not self._free:
            thread = threading.Thread(target=self._serve, name="roundel futures", daemon=True)
            thread.start()
            self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
            self._free += 1

    def _serve(self) -> None:
        while work := self._next():
            try:
                work.settle()
            finally:
                with self._lock:
                    self._free += 1

    def _next(self) -> Work | None:
        """A work that has ended, or None if this thread is not needed."""
        idle = 0
        while True:
            work = None
            with suppress(Empty):
                work = self._ended.get(timeout=TICK)
            with self._lock:
                idle = 0 if self._works else idle + 1
                if work in self._works and work and not work.running:
                    del self._works[work]
                    self._free -= 1
                    self._keep_one_free()
                    return work
                if idle >= _IDLE_TICKS or (self._stopping and not self._works):
                    self._free -= 1
                    return None
                overdue = [] if work else list(self._works)
            for each in overdue:
                each.poll()
