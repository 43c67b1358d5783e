"""Join the ranks that another launcher started on this machine, with no help from MPI.

Rank 0 makes the shared memory, and offers it at an address that follows from the launcher's
name for the job.
"""

from __future__ import annotations

import errno
import hashlib
import os
import sys
import time
from collections.abc import Collection

from ...errors import RankFailedError, RoundelError
from ...host import processes
from ...runtime.faults import name_ranks
from ...runtime.job import Job
from ...runtime.settings import new_segment
from .. import failures
from . import environment
from .environment import Start
from .handover import POLL_INTERVAL, Host, Taker, UnreachableError

JOIN_LIMIT = 600.0  # seconds, unless ROUNDEL_TIMEOUT is set
_NOTICE_AFTER = 30.0
_LOOKS_TO_BE_SURE = 5
_TICKS_TO_START_A_RANK = 2  # of 10 ms


def alone() -> Job:
    return Job(new_segment(1), 0, timeout=environment.time_limit())


def on_this_machine(start: Start) -> Job:
    assert start.size is not None
    if not 0 <= start.rank < start.size:
        raise ValueError(f"{start.rank_variable} is {start.rank} in a job of {start.size} ranks")
    name = f"{os.geteuid()} {start.rank_variable} {start.job} {start.size}"
    address = f"roundel-{hashlib.sha256(os.fsencode(name)).hexdigest()[:32]}"
    timeout = environment.time_limit()
    job = None
    try:
        if start.rank == 0:
            with _listen(address) as host:
                job = Job(segment := new_segment(start.size), 0, timeout=timeout)
                check = _Watch(start).check
                host.give(segment, range(1, start.size), timeout=timeout or JOIN_LIMIT, check=check)
        else:
            with _connect(address, start, timeout or JOIN_LIMIT) as taker:
                # Rank 0 knows who is missing, so its time runs out first.
                segment = taker.take(timeout=(timeout or JOIN_LIMIT) + 1)
                job = Job(segment, start.rank, timeout=timeout)
    except BaseException as error:
        if job:
            job.fail(failures.reason_for(error))
        if isinstance(error, TimeoutError):
            error.add_note("Every rank must call roundel.world(). ROUNDEL_TIMEOUT sets the limit.")
        raise
    return job


def _listen(address: str) -> Host:
    try:
        return Host(address)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        raise RoundelError("another process is already waiting as rank 0 of this job") from None


def _connect(address: str, start: Start, timeout: float) -> Taker:
    watch, began = _Watch(start), time.monotonic()
    while True:
        try:
            return Taker(address, start.rank)
        except UnreachableError:
            pass
        watch.check([0])
        waited = time.monotonic() - began
        if waited > timeout:
            raise TimeoutError(f"rank 0 did not join within {timeout:g} s")
        time.sleep(min(POLL_INTERVAL / 2, 0.001 + waited / 8))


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
            text = processes.initial_variable(pid, self._start.rank_variable) or ""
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
