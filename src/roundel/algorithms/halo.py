"""The exchange of ghost layers on a grid, in one round.

A *direction* has a step of -1, 0 or 1 on each axis, and leads to a face, an edge or a corner. For
each direction that has a neighbour, a rank has an input block of its outermost cells and an output
block of ghost cells. Like the exchange with neighbours, this stands beside the catalogue.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from ..schedule import Builder, Setting, Side
from .collectives import Collective, Sources
from .definition import Algorithm
from .parts.lattice import Lattice


class Patch(NamedTuple):
    """An input block, and the output block with the same number."""

    direction: tuple[int, ...]
    peer: int
    pinned: tuple[int, ...] = ()
    """The axes on which it has only the first cell."""
    clipped: int | None = None
    """An axis on which it has all cells but the first."""

    def facing(self, rank: int) -> Patch:
        """The peer's patch that meets this one of `rank`."""
        return self._replace(direction=tuple(-step for step in self.direction), peer=rank)


@lru_cache(maxsize=64)
def patches(lattice: Lattice, ghosted: tuple[bool, ...], rank: int) -> dict[Patch, int]:
    """A rank's patches with their numbers. `ghosted` says which axes have ghost layers.

    Only a message's length shows that two neighbours differ in shape. So a face that spans several
    split axes travels in as many parts, whose lengths tell that of each axis.
    """
    steps = [
        [step for step in (-1, 0, 1) if not step or (has and (wraps or 0 <= at + step < length))]
        for at, length, wraps, has in zip(lattice.coords(rank), *lattice, ghosted, strict=True)
    ]
    found = []
    for direction in filter(any, product(*steps)):
        peer = lattice.moved(rank, direction)
        split = [
            axis for axis, step in enumerate(direction) if not step and lattice.shape[axis] > 1
        ]
        axes = tuple(split[:-1]) if peer != rank else ()
        found += [Patch(direction, peer, axes[:i], axis) for i, axis in enumerate((*axes, None))]
    return {patch: number for number, patch in enumerate(found)}


@dataclass(frozen=True, eq=False, repr=False)
class _OnLattice(Algorithm):
    lattice: Lattice = field(kw_only=True)
    ghosted: tuple[bool, ...] = field(kw_only=True)

    @property
    def definition(self) -> Collective:
        return Collective(self.collective, self._sides, self._delivers)

    def _sides(self, setting: Setting, rank: int) -> tuple[Side, Side]:
        side = Side(len(patches(self.lattice, self.ghosted, rank)))
        return side, side

    def _delivers(self, setting: Setting, rank: int, block: int) -> Sources:
        patch = [*patches(self.lattice, self.ghosted, rank)][block]
        return [patch.peer], patches(self.lattice, self.ghosted, patch.peer)[patch.facing(rank)]


def exchange(lattice: Lattice, ghosted: tuple[bool, ...]) -> Algorithm:
    """Each ghost block gets the outermost cells of the neighbour in its direction."""

    def direct(s: Builder) -> None:
        """Send each neighbour all its blocks at once. It sees their directions in reverse."""
        numbers = patches(lattice, ghosted, s.rank)
        messages = defaultdict(list)
        for patch, number in numbers.items():
            if patch.peer == s.rank:
                s.copy(s.input[numbers[patch.facing(s.rank)]], s.output[number])
            else:
                messages[patch.peer, patch.pinned].append(number)
        for (peer, _), blocks in messages.items():
            s.send([s.input[number] for number in blocks], peer)
            s.recv([s.output[number] for number in reversed(blocks)], peer)

    return _OnLattice("halo", "direct", direct, lattice=lattice, ghosted=ghosted)
