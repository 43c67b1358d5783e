"""Symbolic data: what a cell holds, as an expression over the ranks' inputs."""

from __future__ import annotations

from .faults import Location

MIXED = -1


class Value:
    """A cell of one rank's input, or `op(left, right)`. Equal expressions are one object."""

    __slots__ = ("cell", "length", "made_by", "operands", "ordered", "ranks")

    def __init__(self, cell: int, ranks: int, length: int) -> None:
        self.cell = cell
        """Which cell of the input all contributions are, or `MIXED` if they differ or repeat."""
        self.ranks = ranks
        """A bit for each rank that contributes."""
        self.length = length
        self.ordered = True
        self.operands: tuple[Value, ...] = ()
        self.made_by: tuple[Location, ...] = ()

    def members(self) -> set[int]:
        return {rank for rank in range(self.ranks.bit_length()) if self.ranks >> rank & 1}


def combine(left: Value, right: Value, location: Location) -> Value:
    """The value `op(left, right)`."""
    clean = left.cell == right.cell and not left.ranks & right.ranks
    value = Value(left.cell if clean else MIXED, left.ranks | right.ranks, left.length)
    lowest_on_the_right = right.ranks & -right.ranks
    value.ordered = left.ordered and right.ordered and left.ranks < lowest_on_the_right
    value.operands = left, right
    value.made_by = (location,)
    return value
