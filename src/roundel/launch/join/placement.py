"""Find out which ranks of a job on several machines share memory, and attach them to it.

Names prove nothing: containers may share one, and one machine may have several. So every rank
offers a ticket, and joins the lowest rank whose meeting it can really reach.
"""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, TypeVar

from ...errors import RoundelError
from ...host import cpu, identity
from ...runtime.attachment import Cluster
from ...runtime.job import Job
from ...runtime.signatures import digest
from ...selection import tuning
from ...version import __version__
from . import environment
from .handover import UnreachableError
from .meeting import DEFAULT_TIMEOUT, MakeJob, Meeting, Ticket, new_ticket

T = TypeVar("T")
Allgather = Callable[[Any, Callable[[], None]], list[Any]]
"""Gives every rank's value, and calls the function again and again while it waits."""

_NEIGHBOURS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")


class RankInfo(NamedTuple):
    """What a rank tells the others about itself."""

    ticket: Ticket
    """For the meeting that it leads, unless it reaches a lower rank's."""
    apart: bool
    """It wants everything sent over MPI."""
    tuning: int | None
    kernel: str
    """Ranks under one kernel compete for its cores, even if they share no memory."""
    cores: frozenset[int]
    load: float
    """The launcher's ranks per core here, including those outside the communicator."""


def attach(
    rank: int, size: int, allgather: Allgather, make: Callable[[int, int, Cluster], Job]
) -> Job:
    """This rank's job, from `make(segment, rank, cluster)`. If one can't join, all raise."""
    with ExitStack() as cleanup:
        return _Placement(rank, size, allgather, cleanup).attach(make)


class _Placement:
    """One rank's part in `attach`."""

    def __init__(self, rank: int, size: int, allgather: Allgather, cleanup: ExitStack) -> None:
        self._rank, self._size, self._allgather = rank, size, allgather
        self._cleanup = cleanup
        self._meetings: list[Meeting] = []  # its own, and then a lower rank's if it reaches one

    def attach(self, make: Callable[[int, int, Cluster], Job]) -> Job:
        versions = self._ask_all(lambda: (__version__, identity.name()))
        names = [f"rank {rank} on {host}" for rank, (_, host) in enumerate(versions)]
        if other := _first_unlike([version for version, _ in versions]):
            raise RoundelError(
                f"{names[other]} has Roundel {versions[other][0]}, but {names[0]} has "
                f"{versions[0][0]}.\nInstall the same version on every machine."
            )
        infos = self._ask_all(self._introduce)
        if other := _first_unlike([info.tuning for info in infos]):
            raise RoundelError(
                f"{names[other]} and {names[0]} differ in their tuning, so they would choose "
                "different algorithms.\nGive every machine the same tuning file, or set "
                f"{tuning.VARIABLE}=off."
            )
        leaders = self._ask_all(lambda: self._find_leader(infos))
        members = [r for r, leader in enumerate(leaders) if leader == leaders[self._rank]]
        cluster = _cluster(self._rank, members, leaders, infos)
        self._ask_all(lambda: self._hold(members, lambda fd, rank: make(fd, rank, cluster)))
        return self._job

    def _introduce(self) -> RankInfo:
        environment.wants_mpi()  # refuses a wrong value
        self._enter(ticket := new_ticket(self._size, leader=self._rank))
        text = tuning.read_text()
        neighbours = max(int(os.environ.get(name) or 1) for name in _NEIGHBOURS)
        return RankInfo(
            ticket,
            os.environ.get("ROUNDEL_ROUTE") == "mpi",
            digest(text) if text else None,
            identity.boot_id(),
            cpu.affinity(),
            neighbours / cpu.usable_cores(),
        )

    def _find_leader(self, infos: Sequence[RankInfo]) -> int:
        if not any(info.apart for info in infos):
            for info in infos[: self._rank]:
                with suppress(UnreachableError, PermissionError):
                    self._enter(info.ticket)
                    break
        return self._meetings[-1].ticket.leader

    def _enter(self, ticket: Ticket) -> None:
        meeting = Meeting(ticket, self._rank, environment.time_limit() or DEFAULT_TIMEOUT)
        self._meetings.append(self._cleanup.enter_context(meeting))

    def _hold(self, members: Sequence[int], make: MakeJob) -> None:
        self._job = self._meetings[-1].hold(make, members=members)

    def _ask_all(self, step: Callable[[], T]) -> list[T]:
        """Each rank's result of `step`. Its failure is passed on, so that no rank waits in vain."""
        try:
            result = step()
        except Exception as error:
            self._allgather((None, f"{type(error).__name__}: {error}"), self._admit)
            raise
        answers = self._allgather((result, None), self._admit)
        for rank, (_, problem) in enumerate(answers):
            if problem:
                raise RoundelError(f"rank {rank} could not join the job: {problem}")
        return [answer for answer, _ in answers]

    def _admit(self) -> None:
        for meeting in self._meetings:
            meeting.admit()


def _first_unlike(values: Sequence[object]) -> int:
    return next((index for index, value in enumerate(values) if value != values[0]), 0)


def _cluster(
    rank: int, members: Sequence[int], leaders: Sequence[int], infos: Sequence[RankInfo]
) -> Cluster:
    local_ranks = {other: index for index, other in enumerate(members)}
    ranks = Counter(info.kernel for info in infos)
    cores: dict[str, set[int]] = defaultdict(set)
    for info in infos:
        cores[info.kernel] |= info.cores
    loads = [max(info.load, ranks[info.kernel] / len(cores[info.kernel])) for info in infos]
    return Cluster(
        [local_ranks.get(other, -1) for other in range(len(leaders))],
        leaders,
        max(loads),
        loads[rank],
    )
