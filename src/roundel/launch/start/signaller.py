"""The supervisor's timetable of signals for the ranks."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Mapping

from ...engine.segment import Life, Segment
from ...host import processes
from . import wire

_LOOK = 0.05
"""Seconds between looks at starting ranks, and for a signal to reach all of a process group."""
_SAME_SIGNAL = 1.0  # seconds within which the launcher's signal and ours count as one
_START_TICKS = 100  # of 10 ms on a core; a rank that has used more is at work, and not starting
_LONGEST_START = 10.0  # seconds


class _Entry:
    def __init__(self, signum: int, delay: float, pid: int, *, ends: bool, spares: bool) -> None:
        self.signum, self.pid, self.ends = signum, pid, ends
        self.made = time.monotonic()
        self.due = self.made + delay
        self.spares_until = self.made + _LONGEST_START if spares else 0.0


class Signaller:
    """`ranks` has the number of each living rank, by its process id."""

    def __init__(self, ranks: Mapping[int, int], segment: Segment) -> None:
        self.stopped: set[int] = set()
        self.has_stopped = False
        self._ranks = ranks
        self._segment = segment
        self._entries: list[_Entry] = []
        self._noted: dict[int, float] = {}
        self._looked_at = 0.0

    def note(self, signum: int) -> None:
        """The supervisor has had this signal. Terminals and schedulers signal a whole group, so the
        ranks have it too, and a second would break into what they do about the first."""
        self._noted[signum] = time.monotonic()

    def stop(self, stop: wire.Stop) -> None:
        self.has_stopped = True
        self._entries += [
            _Entry(stop.signum, stop.delay, pid, ends=True, spares=stop.spares_starters)
            for pid, number in self._ranks.items()
            if stop.rank in (None, number)
        ]

    def pass_on(self, signum: int) -> None:
        self._entries += [_Entry(signum, _LOOK, p, ends=False, spares=False) for p in self._ranks]

    def milliseconds_left(self) -> float | None:
        """Until `send_due` may have something to do."""
        now = time.monotonic()
        waits = [min(e.due - now, _LOOK if e.spares_until > now else 60) for e in self._entries]
        return 1000 * max(min(waits), 0) if waits else None

    def send_due(self) -> None:
        now = time.monotonic()
        if now >= self._looked_at + _LOOK or any(entry.due <= now for entry in self._entries):
            self._spare_starters(now)
        for entry in [entry for entry in self._entries if entry.due <= now]:
            self._entries.remove(entry)
            since = -math.inf if entry.ends else entry.made - _SAME_SIGNAL
            if entry.pid in self._ranks and self._noted.get(entry.signum, -math.inf) <= since:
                if entry.ends:
                    self.stopped.add(self._ranks[entry.pid])
                os.kill(entry.pid, entry.signum)

    def _spare_starters(self, now: float) -> None:
        """On a loaded machine a rank may need all of its grace to import what it needs to join."""
        for entry in self._entries:
            if entry.spares_until > now and self._is_starting(entry.pid):
                entry.due += now - max(self._looked_at, entry.made)
        self._looked_at = now

    def _is_starting(self, pid: int) -> bool:
        if pid not in self._ranks or self._segment.life(self._ranks[pid]) != Life.STARTING:
            return False
        found = processes.process(pid)
        return found is not None and found.state != "S" and found.cpu_ticks < _START_TICKS
