"""Threads that settle works which nobody may wait for, such as those behind futures."""

from __future__ import annotations

import threading
from contextlib import suppress
from queue import Empty, SimpleQueue

from ...engine.native import Engine
from .work import Work

_LOOK_EVERY = 0.002
"""Seconds after which a wait takes in the works that have been added since it began."""
_IDLE_FOR = 1.0
"""An idle thread must end, since no deadlock is looked for while it lives."""


class Watcher:
    """One thread, the leader, waits for all the works.

    It hands the lead on before it settles one, because a future's callbacks may themselves wait
    for futures, as those of DDP's PowerSGD hook do.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        self._works: dict[Work, None] = {}
        self._has_leader = False
        self._idle = 0
        self._turns: SimpleQueue[bool] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._stopping = False

    def watch(self, work: Work) -> None:
        with self._lock:
            self._works[work] = None
            self._find_leader()

    def stop(self, seconds: float) -> None:
        """Give the threads this long to end. No work may be running."""
        with self._lock:
            self._stopping = True
            for _ in range(self._idle):
                self._turns.put(False)
            self._idle = 0
        while threads := [t for t in self._threads if t is not threading.current_thread()]:
            threads[0].join(seconds)
            with self._lock, suppress(ValueError):
                self._threads.remove(threads[0])

    def _find_leader(self) -> None:
        if self._has_leader or not self._works:
            return
        if self._idle:
            self._idle -= 1
            self._turns.put(True)
        else:
            thread = threading.Thread(target=self._serve, name="roundel futures", daemon=True)
            thread.start()
            self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        self._has_leader = True

    def _serve(self) -> None:
        while True:
            self._lead().settle()
            if not self._wait_for_turn():
                return

    def _lead(self) -> Work:
        """Wait until a work has ended."""
        while True:
            with self._lock:
                running = {work: work.running for work in self._works}
                for work, requests in running.items():
                    if not requests:
                        del self._works[work]
                        self._has_leader = False
                        self._find_leader()
                        return work
            everything = tuple(request for requests in running.values() for request in requests)
            self._engine.wait_any(everything, _LOOK_EVERY, True)
            for work in running:
                work.check_time()

    def _wait_for_turn(self) -> bool:
        with self._lock:
            if self._stopping:
                return False
            self._idle += 1
        with suppress(Empty):
            return self._turns.get(timeout=_IDLE_FOR)
        with self._lock:
            with suppress(Empty):
                return self._turns.get_nowait()
            self._idle -= 1
        return False
