"""Find out which ranks of an MPI communicator share memory, and attach them to it.

Names prove nothing: containers may share one, and one machine may have several. So every rank
offers a socket, and joins the lowest rank whose socket it can really reach.
"""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple, TypeVar

from ....errors import RoundelError
from ....host import cpu, identity
from ....runtime.job import Cluster, Job
from ....runtime.settings import new_segment
from ....runtime.signatures import digest
from ....selection import tuning
from ....version import __version__
from .. import environment
from ..handover import Host, Taker, UnreachableError
from ..local import JOIN_LIMIT
from .library import MPI
from .talk import allgather

T = TypeVar("T")

_NEIGHBOURS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")


class Card(NamedTuple):
    """What a rank tells the others about itself."""

    address: str
    apart: bool
    """It wants everything sent over MPI."""
    tuning: int | None
    kernel: str
    """Ranks under one kernel compete for its cores, even if they share no memory."""
    cores: frozenset[int]
    load: float
    """The launcher's ranks per core here, including those outside the communicator."""


def attach(line: MPI.Intracomm, make: Callable[[int, Cluster], Job]) -> Job:
    """This rank's job, from `make(segment, cluster)`. If a rank can't join, all of them raise."""
    versions = _ask_all(line, lambda: (__version__, identity.name()))
    names = [f"rank {rank} on {host}" for rank, (_, host) in enumerate(versions)]
    if other := _first_unlike([version for version, _ in versions]):
        raise RoundelError(
            f"{names[other]} has Roundel {versions[other][0]}, but {names[0]} has "
            f"{versions[0][0]}.\nInstall the same version on every machine."
        )
    with ExitStack() as sockets:
        meeting = _Meeting(line.rank, sockets)
        cards = _ask_all(line, meeting.card)
        if other := _first_unlike([card.tuning for card in cards]):
            raise RoundelError(
                f"{names[other]} and {names[0]} differ in their tuning, so they would choose "
                "different algorithms.\nGive every machine the same tuning file, or set "
                f"{tuning.VARIABLE}=off."
            )
        leaders = _ask_all(line, lambda: meeting.find_leader(cards))
        cluster = _cluster(line.rank, leaders, cards)
        _ask_all(line, lambda: meeting.hand_over(cluster, make))
    assert meeting.job is not None
    return meeting.job


class _Meeting:
    """One rank's part in the steps of `attach`."""

    def __init__(self, rank: int, sockets: ExitStack) -> None:
        self._rank = rank
        self._sockets = sockets
        self._taker: Taker | None = None
        self.job: Job | None = None

    def card(self) -> Card:
        environment.wants_mpi()  # refuses a wrong value
        self._limit = environment.time_limit() or JOIN_LIMIT
        self._host = self._sockets.enter_context(Host(rank=self._rank))
        text = tuning.read_text()
        neighbours = max(int(os.environ.get(name) or 1) for name in _NEIGHBOURS)
        return Card(
            self._host.address,
            os.environ.get("ROUNDEL_ROUTE") == "mpi",
            digest(text) if text else None,
            identity.boot_id(),
            cpu.affinity(),
            neighbours / cpu.usable_cores(),
        )

    def find_leader(self, cards: Sequence[Card]) -> int:
        if not any(card.apart for card in cards):
            for rank, card in enumerate(cards[: self._rank]):
                with suppress(UnreachableError, PermissionError):
                    self._taker = Taker(card.address, self._rank, host_rank=rank)
                    self._sockets.callback(self._taker.close)
                    return rank
        return self._rank

    def hand_over(self, cluster: Cluster, make: Callable[[int, Cluster], Job]) -> None:
        if self._taker:
            with self._taker as taker:
                self.job = make(taker.take(timeout=self._limit + 1), cluster)
            return
        team = [rank for rank, place in enumerate(cluster.places) if place >= 0]
        with self._host as host:
            self.job = make(segment := new_segment(len(team)), cluster)
            host.give(segment, team[1:], timeout=self._limit)


def _ask_all(line: MPI.Intracomm, step: Callable[[], T]) -> list[T]:
    """Each rank's result of `step`. Its failure is passed on, so that no rank is left waiting."""
    try:
        result = step()
    except Exception as error:
        allgather(line, (None, f"{type(error).__name__}: {error}"))
        raise
    answers = allgather(line, (result, None))
    for rank, (_, problem) in enumerate(answers):
        if problem:
            raise RoundelError(f"rank {rank} could not join the job: {problem}")
    return [answer for answer, _ in answers]


def _first_unlike(values: Sequence[object]) -> int:
    return next((index for index, value in enumerate(values) if value != values[0]), 0)


def _cluster(rank: int, leaders: Sequence[int], cards: Sequence[Card]) -> Cluster:
    team = [other for other, leader in enumerate(leaders) if leader == leaders[rank]]
    places = {other: place for place, other in enumerate(team)}
    ranks = Counter(card.kernel for card in cards)
    cores: dict[str, set[int]] = defaultdict(set)
    for card in cards:
        cores[card.kernel] |= card.cores
    loads = [max(card.load, ranks[card.kernel] / len(cores[card.kernel])) for card in cards]
    return Cluster(
        [places.get(other, -1) for other in range(len(leaders))],
        leaders,
        max(loads),
        loads[rank] > 1,
    )
