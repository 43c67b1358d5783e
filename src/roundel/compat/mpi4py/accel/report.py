"""`--report`: count and time the collectives, by who served them."""

from __future__ import annotations

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from time import perf_counter
from typing import Any, TypeAlias

from ....engine.native import Caller
from ....errors import RoundelError
from ....launch.join import ending
from ....launch.join.mpi.library import MPI
from ....runtime import values
from ....runtime.group import Group
from .communicators import Communicators

Tally: TypeAlias = dict[tuple[str, str], tuple[int, float]]
"""Calls and seconds, by the reason why MPI had the call, if it did, and the call's name."""

_NOTHING = object()


class Report:
    def __init__(self, comms: Communicators) -> None:
        self._comms = comms
        self._tally: Tally = defaultdict(lambda: (0, 0.0))
        self._lock = threading.RLock()
        self._is_due = True
        self._pid = os.getpid()
        self._rank = 0
        comms.on_join.append(self._note_rank)
        comms.on_leave.append(self._print_for_all)
        ending.after_exit_handlers(self._print_alone)

    def timed(
        self,
        name: str,
        method: Callable[..., Any],
        reason: str | Callable[..., str],
        unless: object = _NOTHING,
    ) -> Callable[..., Any]:
        """A method that counts its calls, but for those that return `unless`."""

        @wraps(method)
        def counted(*args: Any, **named: Any) -> Any:
            began = perf_counter()
            result = method(*args, **named)
            took = perf_counter() - began
            if result is not unless and not _is_roundels_own(sys._getframe(1).f_globals):
                key = reason if isinstance(reason, str) else reason(*args, **named), name
                with self._lock:
                    calls, seconds = self._tally[key]
                    self._tally[key] = calls + 1, seconds + took
            return result

        return counted

    def _note_rank(self) -> None:
        self._rank = MPI.COMM_WORLD.rank

    def _print_for_all(self) -> None:
        job = self._comms.job
        assert job is not None
        everyone = Caller(Group(job, 2, range(job.size), "the report"))
        try:
            tallies = values.exchange(everyone, "gather", "--report", dict(self._tally))
        except RoundelError:  # the rank that failed says why
            tallies = [self._tally]
        self._print(tallies)

    def _print_alone(self) -> None:
        job = self._comms.job
        if job is None or job.failed:
            self._print([self._tally])

    def _print(self, tallies: list[Tally] | None) -> None:
        if self._is_due and tallies and self._rank == 0 and os.getpid() == self._pid:
            sys.stdout.flush()
            sys.stderr.write(_table(tallies))
            sys.stderr.flush()
        self._is_due = False


def _is_roundels_own(module: dict[str, Any]) -> bool:
    return str(module.get("__name__")).startswith("roundel.")


def _table(tallies: list[Tally]) -> str:
    most: Tally = {}
    for tally in tallies:
        for key, (calls, seconds) in tally.items():
            other_calls, other_seconds = most.get(key, (0, 0.0))
            most[key] = max(calls, other_calls), max(seconds, other_seconds)
    whose = f"the most on any of {len(tallies)} ranks" if len(tallies) > 1 else "on rank 0"
    lines = [f"roundel.accel: collective calls, and seconds with their waiting; {whose}"]
    for title, is_mpis in (("served by Roundel", False), ("left to MPI", True)):
        rows = [(key, cost) for key, cost in most.items() if bool(key[0]) == is_mpis]
        lines.append(f"{title}:{'' if rows else ' none'}")
        for (reason, name), (calls, seconds) in sorted(rows, key=lambda row: -row[1][1]):
            lines.append(f"  {name:<24} {calls:>11,} {seconds:>11.6f} s  {reason}".rstrip())
    return "\n".join(lines) + "\n"
