"""Join the ranks that another launcher started on this machine, with no help from MPI.

Nothing has to carry the ticket: it follows from the launcher's name for the job.
"""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import Collection
from functools import partial

from ...errors import RankFailedError, name_ranks
from ...host import processes
from ...runtime.job import Job
from ...runtime.settings import new_segment
from ..arguments import check_ranks
from . import environment, meeting
from .environment import Start
from .handover import POLL_INTERVAL

_NOTICE_AFTER = 30.0
_LOOKS_TO_BE_SURE = 5
_TICKS_TO_START_A_RANK = 2  # of 10 ms


def alone(start: Start | None) -> Job:
    if doubt := environment.doubt_about_being_alone(start):
        warnings.warn(
            f"this process is a world of one rank, though it seems to be one of several: {doubt}. "
            "Start the ranks with `roundel run`, mpiexec, srun or torchrun, or set "
            "ROUNDEL_ROUTE=mpi for them to meet through MPI.",
            RuntimeWarning,
            stacklevel=5,  # the caller of world()
        )
    return Job(new_segment(1), 0, timeout=environment.time_limit())


def on_this_machine(start: Start) -> Job:
    assert start.size is not None
    if not 0 <= start.rank < start.size:
        raise ValueError(f"{start.rank_variable} is {start.rank} in a job of {start.size} ranks")
    check_ranks(start.size)
    ticket = meeting.ticket_named(f"{start.rank_variable} {start.job}", start.size)
    timeout = environment.time_limit()
    make, check = partial(Job, timeout=timeout), _Watch(start).check
    try:
        return meeting.join(ticket, start.rank, timeout or meeting.DEFAULT_TIMEOUT, make, check)
    except TimeoutError as error:
        error.add_note("Every rank must call roundel.world(). ROUNDEL_TIMEOUT sets the limit.")
        raise


class _Watch:
    """Tells a slow rank from one that has ended, by looking at the launcher's children.

    mpiexec lets the others run on when a rank ends that never used MPI, and no launcher minds a
    rank that exits with status 0.
    """

    def __init__(self, start: Start) -> None:
        self._start = start
        self._pids: dict[int, int] = {}  # by rank
        self._began = self._last_look = time.monotonic()
        self._quiet_looks = self._cpu_ticks = 0
        self._gave_notice = start.rank > 1  # one of the first two is enough

    def check(self, missing: Collection[int]) -> None:
        now = time.monotonic()
        if not missing or now - self._last_look < POLL_INTERVAL:
            return
        self._last_look = now
        if now - self._began > _NOTICE_AFTER and not self._gave_notice:
            self._gave_notice = True
            print(f"roundel.world() is still waiting for {name_ranks(missing)}", file=sys.stderr)
        if self._start.parent and (gone := self._gone(self._start.parent.pid, missing)):
            message = f"{name_ranks(gone)} ended before joining the job in roundel.world()"
            raise RankFailedError(message, min(gone))

    def _gone(self, launcher: int, missing: Collection[int]) -> list[int]:
        unseen = [rank for rank in missing if rank not in self._pids]
        if unseen and self._all_have_started(launcher):
            return [rank for rank in unseen if rank not in self._pids]
        return [r for r in missing if r in self._pids and not processes.process(self._pids[r])]

    def _all_have_started(self, launcher: int) -> bool:
        """Note the launcher's ranks. It has no more to start once it has let several chances go."""
        settled = self._had_a_chance(launcher)
        for pid in set(processes.children(launcher)) - set(self._pids.values()):
            self._quiet_looks, settled = 0, False
            text = processes.initial_variables(pid).get(self._start.rank_variable, "")
            # Until its exec, a new rank shows the launcher's own variables.
            if text.isdigit() and not processes.is_fork(pid):
                self._pids[int(text)] = pid
        self._quiet_looks += settled
        return self._quiet_looks >= _LOOKS_TO_BE_SURE

    def _had_a_chance(self, launcher: int) -> bool:
        """False while the launcher is only held up. MPICH's spins once a rank has ended."""
        found = processes.process(launcher)
        if found and found.cpu_ticks >= self._cpu_ticks + _TICKS_TO_START_A_RANK:
            self._cpu_ticks = found.cpu_ticks
            return True
        return processes.is_asleep(launcher)
