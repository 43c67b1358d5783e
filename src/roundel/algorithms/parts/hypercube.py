"""Exchanges between ranks that differ in one bit, for any number of ranks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...schedule import Block, Builder, Data
from ..cost import Cost, Stage
from .patterns import powers, take


class Halving(NamedTuple):
    """One round in which a rank keeps half of its corners' data, and gives `peer` the rest."""

    peer: int
    kept: slice
    given: slice


class Cube:
    """The ranks as a power of two of *corners*. The first corners hold two neighbouring ranks each.

    Neighbours pair up so that corners are in rank order. The lower of the two acts for both.
    """

    def __init__(self, s: Builder) -> None:
        self.corners = 1 << s.size.bit_length() - 1
        self._pairs = s.size - self.corners
        self.corner = self.corner_of(s.rank)
        self.bits = powers(self.corners)
        self.leader = self.rank(self.corner)
        self.helped = range(self.leader + 1, self.rank(self.corner + 1))
        """The other rank in this corner, if it has one."""

    def corner_of(self, rank: int) -> int:
        return rank - min((rank + 1) // 2, self._pairs)

    def rank(self, corner: int) -> int:
        """The rank that acts for a corner."""
        return corner + min(corner, self._pairs)

    def ranks(self, corners: slice) -> slice:
        """The ranks in some corners."""
        return slice(self.rank(corners.start), self.rank(corners.stop))

    def mirror(self, corner: int) -> int:
        """The corner with the bits in reverse order."""
        return sum(self.corners // 2 // bit for bit in self.bits if corner & bit)

    def halvings(self, bits: Sequence[int]) -> list[Halving]:
        """A round for each bit. The rank whose bit is clear keeps the lower half."""
        rounds = []
        start, stop = 0, self.corners
        for bit in bits:
            middle = (start + stop) // 2
            halves = [slice(start, middle), slice(middle, stop)]
            kept, given = reversed(halves) if self.corner & bit else halves
            rounds.append(Halving(self.rank(self.corner ^ bit), kept, given))
            start, stop = kept.start, kept.stop
        return rounds


def fold(s: Builder, cube: Cube, blocks: Sequence[Block]) -> Sequence[Block]:
    """Reduce the blocks of a corner's ranks at its leader, and give that rank the result."""
    if s.rank != cube.leader:
        s.send(blocks, cube.leader)
    elif cube.helped:
        both = s.scratch(blocks)
        s.recv(both, cube.helped[0])
        s.reduce(blocks, both, both)
        return both
    return blocks


def halve(s: Builder, rounds: Sequence[Halving], blocks: Sequence[Block], into: Data) -> None:
    """Exchange and reduce halves of `blocks`. What the last round keeps goes to `into`."""
    if not rounds:
        s.copy(blocks, into)
    for count, (peer, kept, given) in enumerate(rounds, 1):
        s.send(blocks[given], peer)
        reduced = s.scratch(blocks)
        take(s, peer, blocks[kept], into if count == len(rounds) else reduced[kept])
        blocks = reduced


def cube_cost(size: int, whole: float, *stages: Stage, back: float = 0) -> Cost:
    """`stages` among the corners, after folding `whole` blocks and before handing `back` some."""
    corners = 1 << size.bit_length() - 1
    inside = tuple(stage._replace(busy=stage.busy * corners / size) for stage in stages)
    if corners == size:
        return inside
    pairs = (size - corners) / size
    after = (Stage(1, 1, back, busy=pairs),) if back else ()
    return (Stage(1, 1, whole, whole, busy=pairs), *inside, *after)


def halving_cost(size: int, whole: float, *, reduces: bool = True) -> Stage:
    """The cost among the corners of halving `whole` blocks, or of doubling them again."""
    rounds = size.bit_length() - 1
    moved = whole - whole / 2**rounds
    return Stage(rounds, rounds, moved, moved * reduces)
