"""Carry a ticket to the ranks of a new process group, through PyTorch's store.

A store may hold the keys of an earlier meeting, or of a crashed one. So every key but `address`
has this meeting's random address in its name, and a rank heeds only what follows its own report.
"""

from __future__ import annotations

import json
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any, NamedTuple

from torch._C._distributed_c10d import PrefixStore, Store

from ...errors import name_ranks
from ...launch import failures
from ...launch.join import environment, placement, world
from ...launch.join.handover import UnreachableError
from ...launch.join.meeting import Meeting, Ticket, new_ticket
from ...runtime.job import Job
from .carrier import Carrier


class OwnJob(NamedTuple):
    job: Job
    carrier: Carrier | None
    """If the job is on several machines."""


class Report(NamedTuple):
    reaches_leader: bool
    world_rank: int | None
    """In `roundel.world()`, if that can be had without the help of ranks outside the group."""


def meet(store: Store, rank: int, size: int, timeout: float) -> OwnJob | list[int]:
    """A job of just these ranks, or else their ranks in `roundel.world()`."""
    with ExitStack() as cleanup:
        roll_call = _RollCall(store, rank, size, timeout, cleanup)
        meeting, reports = roll_call.answer() if rank else roll_call.lead()
        if meeting and all(report.reaches_leader for report in reports):
            return OwnJob(meeting.hold(), None)
    ranks = [report.world_rank for report in reports if report.world_rank is not None]
    if len(set(ranks)) == size:
        return ranks
    return _join_through_gloo(roll_call)


def _join_through_gloo(roll_call: _RollCall) -> OwnJob:
    job = placement.attach(
        roll_call.rank,
        roll_call.size,
        roll_call.allgather,
        lambda segment, rank, cluster: Job(segment, rank, cluster=cluster),
    )
    try:
        return OwnJob(job, Carrier(job, roll_call.own_store(), roll_call.timeout))
    except BaseException as error:
        job.fail(failures.reason_for(error))
        raise


class _RollCall:
    """Finds out whether all ranks reach rank 0's meeting."""

    def __init__(
        self, store: Store, rank: int, size: int, timeout: float, cleanup: ExitStack
    ) -> None:
        self._store = store
        self.rank = rank
        self.size = size
        self.timeout = timeout
        self._cleanup = cleanup
        self._address = ""
        self._rounds = 0

    def lead(self) -> tuple[Meeting, list[Report]]:
        meeting = self._enter(new_ticket(self.size))
        self._store.set("address", address := meeting.ticket.address)
        self._address = address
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
                    store.set(f"{answered}/heard/{self.rank}", "")
                self._address = answered
                return meeting, reports
            if address and address != answered and not store.check([f"{address}/{self.rank}"]):
                try:
                    meeting = self._enter(Ticket(address, self.size))
                except UnreachableError:
                    meeting = None
                store.set(f"{address}/{self.rank}", json.dumps(self._report(meeting is not None)))
                answered = address
        others = range(1, self.size)
        late = [r for r in others if not store.check([f"{answered}/{r}"])] if answered else []
        raise self._late(late or [0])

    def own_store(self) -> Store:
        """One with no key of another meeting, once the roll call is over."""
        return PrefixStore(f"{self._address}/far/", self._store)

    def allgather(self, value: object, meanwhile: Callable[[], None]) -> list[Any]:
        store, self._rounds = self.own_store(), self._rounds + 1
        keys = [f"{self._rounds}/{rank}" for rank in range(self.size)]
        store.set(keys[self.rank], pickle.dumps(value))  # type: ignore[arg-type]
        for _ in self._polls():
            meanwhile()
            if store.check(keys):
                return [pickle.loads(each) for each in store.multi_get(keys)]
        raise self._late([rank for rank, key in enumerate(keys) if not store.check([key])])

    def _enter(self, ticket: Ticket) -> Meeting:
        return self._cleanup.enter_context(Meeting(ticket, self.rank, self.timeout))

    def _collect(self, prefix: str, meeting: Meeting) -> list[bytes]:
        keys = {rank: f"{prefix}/{rank}" for rank in range(1, self.size)}
        for _ in self._polls():
            meeting.admit()
            if not keys or self._store.check(list(keys.values())):
                return [self._store.get(key) for key in keys.values()]
        raise self._late([rank for rank, key in keys.items() if not self._store.check([key])])

    def _report(self, reaches_leader: bool) -> Report:
        if job := world.current_job():
            return Report(reaches_leader, job.rank if job.size >= self.size else None)
        start = environment.detect()
        is_whole = start and start.serves_mpi and start.size in (None, self.size)
        is_whole = is_whole and find_spec("mpi4py") is not None
        return Report(reaches_leader, start.rank if start and is_whole else None)

    def _polls(self) -> Iterator[None]:
        began = time.monotonic()
        while (waited := time.monotonic() - began) < self.timeout:
            yield
            time.sleep(min(0.0005 + waited / 16, 0.05))

    def _late(self, ranks: list[int]) -> TimeoutError:
        who = name_ranks(ranks) if ranks else "a rank"
        return TimeoutError(f"{who} did not join the process group within {self.timeout:g} s")
