"""The exchange with a rank's neighbours, which all of MPI's neighbourhood collectives are.

It stands beside the catalogue, because it is defined by a graph and not by a number of ranks.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..schedule import Builder, Setting, Side
from .collectives import Collective, Sources
from .definition import Algorithm


class Neighbours(NamedTuple):
    """A rank's n-th edge to another is that one's n-th edge from it. Either may be itself."""

    sources: tuple[int, ...]
    destinations: tuple[int, ...]


Graph = Callable[[int], Neighbours]
"""A rank's neighbours. Writing a rank's schedule asks only about that rank."""


@dataclass(frozen=True, eq=False, repr=False)
class _OnGraph(Algorithm):
    graph: Graph = field(kw_only=True)

    @property
    def definition(self) -> Collective:
        return Collective(self.collective, self._sides, self._delivers)

    def _sides(self, setting: Setting, rank: int) -> tuple[Side, Side]:
        sources, destinations = self.graph(rank)
        return Side(len(destinations)), Side(len(sources))

    def _delivers(self, setting: Setting, rank: int, block: int) -> Sources:
        sources = self.graph(rank).sources
        source, earlier = sources[block], sources[:block].count(sources[block])
        edges = [i for i, to in enumerate(self.graph(source).destinations) if to == rank]
        return [source], edges[earlier]


def exchange(graph: Graph) -> Algorithm:
    """Input block i goes to the i-th destination, and output block i comes from the i-th source."""

    def direct(s: Builder) -> None:
        """Post every receive and every send at once."""
        sources, destinations = graph(s.rank)
        kept = (s.input[i] for i, to in enumerate(destinations) if to == s.rank)
        for block, destination in zip(s.input, destinations, strict=True):
            if destination != s.rank:
                s.send(block, destination)
        for block, source in zip(s.output, sources, strict=True):
            if source == s.rank:
                s.copy(next(kept), block)
            else:
                s.recv(block, source)

    return _OnGraph("neighbor_alltoall", "direct", direct, graph=graph)
