"""Bring the ranks of a new process group into one job, through PyTorch's store.

A store may hold the keys of an earlier meeting, or of a crashed one. So every key but `address`
has this meeting's random address in its name, and a rank heeds only what follows its own report.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

from torch._C._distributed_c10d import Store

from ...errors import RoundelError
from ...launch import failures
from ...launch.join import environment, world
from ...launch.join.handover import Host, Taker, UnreachableError
from ...runtime.faults import name_ranks
from ...runtime.job import Job
from ...runtime.settings import new_segment


class Report(NamedTuple):
    reaches_host: bool
    world_rank: int | None
    """In `roundel.world()`, if that can be had without the help of ranks outside the group."""


class Meeting:
    def __init__(self, store: Store, rank: int, size: int, timeout: float) -> None:
        self._store = store
        self._rank = rank
        self._size = size
        self._timeout = timeout

    def hold(self) -> Job | list[int]:
        """A job of just these ranks, or else their ranks in `roundel.world()`."""
        job = None
        try:
            with ExitStack() as stack:
                if self._rank == 0:
                    host = stack.enter_context(Host())
                    reports = self._call_roll(host.address)
                else:
                    taker, reports = self._answer(stack.enter_context)
                if not all(report.reaches_host for report in reports):
                    return _world_ranks(reports)
                if self._rank == 0:
                    job = Job(segment := new_segment(self._size), 0)
                    host.give(segment, range(1, self._size), timeout=self._timeout)
                else:
                    assert taker is not None
                    job = Job(taker.take(timeout=self._timeout), self._rank)
        except BaseException as error:
            if job:
                job.fail(failures.reason_for(error))
            raise
        return job

    def _call_roll(self, address: str) -> list[Report]:
        self._store.set("address", address)
        reports = [self._report(True), *(Report(*json.loads(t)) for t in self._collect(address))]
        self._store.set(f"{address}/all", json.dumps(reports))
        if not all(report.reaches_host for report in reports):
            self._collect(f"{address}/heard")  # the store may end with this rank
        return reports

    def _collect(self, prefix: str) -> list[bytes]:
        keys = {rank: f"{prefix}/{rank}" for rank in range(1, self._size)}
        for _ in self._polls():
            if not keys or self._store.check(list(keys.values())):
                return [self._store.get(key) for key in keys.values()]
        raise self._late([rank for rank, key in keys.items() if not self._store.check([key])])

    def _answer(self, keep: Callable[[Taker], Taker]) -> tuple[Taker | None, list[Report]]:
        store, taker, answered = self._store, None, None
        for _ in self._polls():
            address = store.get("address").decode() if store.check(["address"]) else None
            if answered and store.check([f"{answered}/all"]):
                reports = [Report(*fields) for fields in json.loads(store.get(f"{answered}/all"))]
                if not all(report.reaches_host for report in reports):
                    store.set(f"{answered}/heard/{self._rank}", "")
                return taker, reports
            if address and address != answered and not store.check([f"{address}/{self._rank}"]):
                try:
                    taker = keep(Taker(address, self._rank))
                except UnreachableError:
                    taker = None
                store.set(f"{address}/{self._rank}", json.dumps(self._report(taker is not None)))
                answered = address
        others = range(1, self._size)
        late = [r for r in others if not store.check([f"{answered}/{r}"])] if answered else []
        raise self._late(late or [0])

    def _report(self, reaches_host: bool) -> Report:
        if job := world.current_job():
            return Report(reaches_host, job.rank if job.size >= self._size else None)
        start = environment.detect()
        is_whole = start and start.serves_mpi and start.size in (None, self._size)
        return Report(reaches_host, start.rank if start and is_whole else None)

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
    far = [rank for rank, report in enumerate(reports) if not report.reaches_host]
    raise RoundelError(
        f"{name_ranks(far)} can't share memory with rank 0, from another machine or container.\n"
        "Across machines, the backend 'roundel' needs MPI: install mpi4py, start the job "
        "with mpiexec or srun, and make it the default process group's backend."
    )
