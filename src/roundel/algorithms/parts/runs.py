"""Runs of consecutive ranks inside larger runs, for algorithms that publish once in each round."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from ...schedule import Builder
from ..cost import levels

WIDEST = 8
"""The most runs that one round joins, until the rounds run out."""
MOST_ROUNDS = 3


class Round(NamedTuple):
    """Some runs become one. Before it, all the ranks of a run hold the same data."""

    mine: range
    sources: dict[int, range]
    """For each run in order, the rank that this one gets its data from. Ours is this rank."""
    readers: list[int]
    """The ranks that get our run's data from this one."""


def radices(size: int) -> list[int]:
    """How many runs each round joins, from the last round to the first."""
    found = []
    for rounds in range(min(levels(size, WIDEST), MOST_ROUNDS), 0, -1):
        found.append(next(radix for radix in range(1, size + 1) if radix**rounds >= size))
        size = -(-size // found[-1])
    return found


def joining(s: Builder) -> list[Round]:
    """This rank's rounds, from a run of its own to the run of all ranks."""
    rounds, whole = [], range(s.size)
    for radix in radices(s.size):
        radix = min(radix, len(whole))
        edges = [len(whole) * part // radix for part in range(radix + 1)]
        runs = [whole[start:stop] for start, stop in pairwise(edges)]
        whole = mine = next(run for run in runs if s.rank in run)
        offset = s.rank - mine.start
        sources = {run[offset % len(run)]: run for run in runs}
        readers = [rank for run in runs if run != mine for rank in run[offset :: len(mine)]]
        rounds.append(Round(mine, sources, readers))
    return rounds[::-1]
