"""Say so if a collective is stalled on a rank that may be making it through MPI.

Such a rank is inside compiled code, and tells nobody. It looks like one that is only busy, so this
is no error, and each process says it once at most.
"""

from __future__ import annotations

import sys
import threading
import time
from contextlib import suppress
from types import FrameType

from ....engine.native import group_of
from ....errors import name_ranks
from ....runtime import stalls, waits
from ....runtime.group import Group
from .communicators import HINT, Communicators

_LOOK_EVERY = 0.5
_AFTER = 8
"""Seconds, so that the report is out within ten."""
_ADVICE = f"""\
The job goes on. But a collective from Python can't meet one that compiled code makes on another
rank. If that is the case here, leave the communicator to MPI, with this on each of its ranks:
  comm.Set_info(MPI.Info.Create({{"{HINT}": "false"}}))
Nor can a reduction meet one whose operator is left to MPI: all ranks must pass the same.
"""
_NOT_JOINED = """\
The job goes on. But every rank of COMM_WORLD must run under roundel.accel, and import mpi4py.MPI.
"""


class Watch:
    def __init__(self, comms: Communicators) -> None:
        self._comms = comms
        self._place: object = None
        self._since = 0.0
        """When the main thread was first seen at that place."""

    def start(self) -> None:
        threading.Thread(target=self._watch, name="roundel watch", daemon=True).start()

    def _watch(self) -> None:
        text = ""
        while not text:
            time.sleep(_LOOK_EVERY)
            with suppress(ValueError, RuntimeError):  # a group has closed meanwhile
                text = self._in_opening() or self._in_call() or self._after_call()
        stalls.show(f"roundel.accel: {text}")

    def _in_opening(self) -> str:
        for since, name in [*self._comms.opening.values()]:
            if time.monotonic() - since < _AFTER:
                continue
            if not (world := self._comms.world):
                return f"for {_AFTER} s, not all ranks have come to join.\n{_NOT_JOINED}"
            call = f"the first collective on {name}\n  at {stalls.source_line(_main_frame())}"
            return f"rank {world.rank} has waited {_AFTER} s in {call}\n{_ADVICE}"
        return ""

    def _in_call(self) -> str:
        for thread, wait in waits.by_thread().items():
            group = group_of(request := wait.requests[0])
            is_due = time.monotonic() - wait.began >= _AFTER and group.job is self._comms.job
            if is_due and _speaks(group, _behind(group, group.upcoming)):
                place = stalls.source_line(sys._current_frames().get(thread))
                late = group.job.supervisor.lateness(request, _AFTER)
                return f"rank {group.job.rank} has {late}\n  at {place}\n{_ADVICE}"
        return ""

    def _after_call(self) -> str:
        """A call that only sends has returned. This rank then gets stuck in MPI, or at its exit."""
        now, main, calls = time.monotonic(), _main_frame(), self._comms.calls_made()
        place = calls, self._comms.job and main and (id(main), main.f_lasti)
        if place != self._place:
            self._place, self._since = place, now
        if now - self._since < _AFTER:
            return ""
        self._since = now
        for group, made in calls.items():
            if (late := _behind(group, made)) and _speaks(group, late):
                call = f"collective call {made} on {group.name} {_AFTER} s ago"
                return (
                    f"rank {group.job.rank} made {call}, and {name_ranks(late)} did not\n{_ADVICE}"
                )
        return ""


def _main_frame() -> FrameType | None:
    return sys._current_frames().get(threading.main_thread().ident or 0)


def _behind(group: Group, calls: int) -> set[int]:
    """The members on this machine that are known to have made fewer calls."""
    job, late = group.job, set()
    for rank in group.members:
        if (local_rank := job.cluster.local_ranks[rank]) >= 0:
            made = job.segment.calls_made(local_rank, group.identity)
            if calls == 1 if made is None else made < calls:
                late.add(rank)
    return late


def _speaks(group: Group, late: set[int]) -> bool:
    """Of the members on this machine that have come, the first does."""
    here = (rank for rank in group.members if group.job.cluster.local_ranks[rank] >= 0)
    return next((rank for rank in here if rank not in late), None) == group.job.rank
