"""Carry a ticket to the ranks of a new process group, through PyTorch's store.

A store may hold the keys of an earlier meeting, or of a crashed one. So every key but `address`
has this meeting's random address in its name, and a rank heeds only what follows its own report.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from torch._C._distributed_c10d import Store

from ...errors import RoundelError, name_ranks
from ...launch.join import environment, world
from ...launch.join.handover import UnreachableError
from ...launch.join.meeting import Meeting, Ticket, new_ticket
from ...runtime.job import Job


class Report(NamedTuple):
    reaches_leader: bool
    world_rank: int | None
    """In `roundel.world()`, if that can be had without the help of ranks outside the group."""


def meet(store: Store, rank: int, size: int, timeout: float) -> Job | list[int]:
    """A job of just these ranks, or else their ranks in `roundel.world()`."""
    with ExitStack() as cleanup:
        roll_call = _RollCall(store, rank, size, timeout, cleanup)
        meeting, reports = roll_call.answer() if rank else roll_call.lead()
        if meeting and all(report.reaches_leader for report in reports):
            return meeting.hold()
        return _world_ranks(reports)


class _RollCall:
    """Finds out whether all ranks reach rank 0's meeting."""

    def __init__(
        self, store: Store, rank: int, size: int, timeout: float, cleanup: ExitStack
    ) -> None:
        self._store = store
        self._rank = rank
        self._size = size
        self._timeout = timeout
        self._cleanup = cleanup

    def lead(self) -> tuple[Meeting, list[Report]]:
        meeting = self._enter(new_ticket(self._size))
        self._store.set("address", address := meeting.ticket.address)
        answers = self._collect(address, meeting)
        reports = [self._report(True), *(Report(*json.loads(text)) for text in answers)]
        self._store.set(f"{address}/all", json.dumps(reports))
        if not all(report.reaches_leader for report in reports):
            self._collect(f"{address}/heard", meeting)  # the store may end with this rank
        return meeting, reports

    def answer(self) -> tuple[Meeting | None, list[Report]]:
        store, meeting, answered = self._store, None, None
        for _ in self._polls():
            address = store.get("address").decode() if store.check(["address"]) else None
            if answered and store.check([f"{answered}/all"]):
                reports = [Report(*fields) for fields in json.loads(store.get(f"{answered}/all"))]
                if not all(report.reaches_leader for report in reports):
                    store.set(f"{answered}/heard/{self._rank}", "")
                return meeting, reports
            if address and address != answered and not store.check([f"{address}/{self._rank}"]):
                try:
                    meeting = self._enter(Ticket(address, self._size))
                except UnreachableError:
                    meeting = None
                store.set(f"{address}/{self._rank}", json.dumps(self._report(meeting is not None)))
                answered = address
        others = range(1, self._size)
        late = [r for r in others if not store.check([f"{answered}/{r}"])] if answered else []
        raise self._late(late or [0])

    def _enter(self, ticket: Ticket) -> Meeting:
        return self._cleanup.enter_context(Meeting(ticket, self._rank, self._timeout))

    def _collect(self, prefix: str, meeting: Meeting) -> list[bytes]:
        keys = {rank: f"{prefix}/{rank}" for rank in range(1, self._size)}
        for _ in self._polls():
            meeting.admit()
            if not keys or self._store.check(list(keys.values())):
                return [self._store.get(key) for key in keys.values()]
        raise self._late([rank for rank, key in keys.items() if not self._store.check([key])])

    def _report(self, reaches_leader: bool) -> Report:
        if job := world.current_job():
            return Report(reaches_leader, job.rank if job.size >= self._size else None)
        start = environment.detect()
        is_whole = start and start.serves_mpi and start.size in (None, self._size)
        return Report(reaches_leader, start.rank if start and is_whole else None)

    def _polls(self) -> Iterator[None]:
        began = time.monotonic()
        while (waited := time.monotonic() - began) < self._timeout:
            yield
            time.sleep(min(0.0005 + waited / 16, 0.05))

    def _late(self, ranks: list[int]) -> TimeoutError:
        who = name_ranks(ranks) if ranks else "a rank"
        return TimeoutError(f"{who} did not join the process group within {self._timeout:g} s")


def _world_ranks(reports: list[Report]) -> list[int]:
    ranks = [report.world_rank for report in reports if report.world_rank is not None]
    if len(set(ranks)) == len(reports):
        return ranks
    far = [rank for rank, report in enumerate(reports) if not report.reaches_leader]
    raise RoundelError(
        f"{name_ranks(far)} can't share memory with rank 0, from another machine or container.\n"
        "Across machines, the backend 'roundel' needs MPI: install mpi4py, start the job "
        "with mpiexec or srun, and make it the default process group's backend."
    )
