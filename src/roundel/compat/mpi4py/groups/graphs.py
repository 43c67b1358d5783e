"""Topologies: who a rank's neighbours are."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from operator import index
from typing import Any

from ....algorithms.neighbours import Neighbours
from ....algorithms.parts.lattice import fill_evenly
from ..base.constants import (
    CART,
    DIST_GRAPH,
    ERR_ARG,
    ERR_DIMS,
    ERR_RANK,
    GRAPH,
    PROC_NULL,
    UNWEIGHTED,
)
from ..base.errors import error
from ..base.handles import integers

Weights = tuple[list[int], list[int]] | None


class Topology:
    """A distributed graph, where a rank knows only its own edges."""

    kind = DIST_GRAPH
    weights: Weights = None

    def __init__(
        self, sources: list[int], destinations: list[int], weights: Weights = None
    ) -> None:
        self.sources, self.destinations, self.weights = sources, destinations, weights

    @cached_property
    def arriving(self) -> tuple[int, ...]:
        """The blocks that are received, in the order in which their sources send them."""
        return tuple(block for block, source in enumerate(self.sources) if source != PROC_NULL)

    @cached_property
    def leaving(self) -> tuple[int, ...]:
        return tuple(block for block, to in enumerate(self.destinations) if to != PROC_NULL)

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours(
            tuple(self.sources[block] for block in self.arriving),
            tuple(self.destinations[block] for block in self.leaving),
        )


class Graph(Topology):
    kind = GRAPH

    def __init__(self, index: list[int], edges: list[int], rank: int) -> None:
        self.index, self.edges = index, edges
        super().__init__(self.around(rank), self.around(rank))

    def around(self, rank: int) -> list[int]:
        check_ranks([rank], len(self.index))
        return self.edges[self.index[rank - 1] if rank else 0 : self.index[rank]]


class Grid(Topology):
    kind = CART

    def __init__(self, dims: list[int], periods: list[int], rank: int) -> None:
        self.dims, self.periods, self._rank = dims, periods, rank

    @cached_property
    def coords(self) -> list[int]:
        return self.coords_of(self._rank)

    @cached_property
    def sources(self) -> list[int]:  # type: ignore[override]
        return [peer for axis in range(len(self.dims)) for peer in self.shift(axis, 1)]

    @cached_property
    def destinations(self) -> list[int]:  # type: ignore[override]
        return self.sources

    @cached_property
    def arriving(self) -> tuple[int, ...]:
        # On a ring of one or two both neighbours are one rank, whose first send comes from above.
        swapped = (block ^ 1 for block in range(len(self.sources)))
        return tuple(block for block in swapped if self.sources[block] != PROC_NULL)

    def coords_of(self, rank: int) -> list[int]:
        check_ranks([rank], math.prod(self.dims))
        return [rank // math.prod(self.dims[axis + 1 :]) % n for axis, n in enumerate(self.dims)]

    def rank_at(self, coords: Sequence[int]) -> int:
        """PROC_NULL past an edge."""
        rank = 0
        for coord, length, periodic in zip(coords, self.dims, self.periods, strict=True):
            if not (periodic or 0 <= coord < length):
                return PROC_NULL
            rank = rank * length + coord % length
        return rank

    def shift(self, axis: int, distance: int) -> tuple[int, int]:
        if not 0 <= axis < len(self.dims):
            raise error(ERR_ARG, f"there is no direction {axis} in a grid of {self.dims}")
        before, (here, *after) = self.coords[:axis], self.coords[axis:]
        source, dest = (self.rank_at([*before, here + way * distance, *after]) for way in (-1, 1))
        return source, dest


def check_ranks(ranks: list[int], size: int) -> list[int]:
    for rank in ranks:
        if not 0 <= rank < size:
            raise error(ERR_RANK, f"there is no rank {rank} among {size}")
    return ranks


def Compute_dims(nnodes: int, dims: int | Sequence[int]) -> list[int]:
    """Replace each zero so that the product is `nnodes`, as evenly as possible and descending."""
    lengths = integers(dims) if hasattr(dims, "__len__") else [0] * index(dims)  # type: ignore[arg-type]
    filled = min(lengths, default=0) >= 0 and fill_evenly(lengths, index(nnodes))
    if not isinstance(filled, tuple):
        raise error(ERR_DIMS, f"{nnodes} ranks can't make a grid of {lengths}")
    return list(filled)


def adjacent(size: int, sources: Any, destinations: Any, *weights: Any) -> Topology:
    """From each rank's own edges."""
    ends = [integers(() if ranks is None else ranks) for ranks in (sources, destinations)]
    for ranks in ends:
        check_ranks([rank for rank in ranks if rank != PROC_NULL], size)
    inward, outward = (
        _weights(given, len(ranks)) for given, ranks in zip(weights, ends, strict=True)
    )
    weighted = None if inward is None and outward is None else (inward or [], outward or [])
    return Topology(ends[0], ends[1], weighted)


def distributed(
    rank: int,
    size: int,
    ask_all: Callable[[object], list[Any]],
    sources: Any,
    degrees: Any,
    destinations: Any,
    weights: Any,
) -> Topology:
    """From any edges that any rank names."""
    nodes = check_ranks(integers(sources), size)
    counts = integers(degrees, len(nodes), "degrees")
    tails = [node for node, count in zip(nodes, counts, strict=True) for _ in range(count)]
    heads = check_ranks(integers(destinations, len(tails), "destinations"), size)
    given = _weights(weights, len(tails))
    mine = list(zip(tails, heads, given or [1] * len(tails), strict=True))
    edges = [edge for some in ask_all(mine) for edge in some]
    inward = [(tail, weight) for tail, head, weight in edges if head == rank]
    outward = [(head, weight) for tail, head, weight in edges if tail == rank]
    weighted = None if given is None else ([w for _, w in inward], [w for _, w in outward])
    return Topology([r for r, _ in inward], [r for r, _ in outward], weighted)


def _weights(given: Any, count: int) -> list[int] | None:
    if given is None or (isinstance(given, int) and given == UNWEIGHTED):
        return None
    return integers(() if isinstance(given, int) else given, count, "weights")
