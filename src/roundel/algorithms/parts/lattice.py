"""Ranks that lie on a grid, in C order."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Lattice(NamedTuple):
    shape: tuple[int, ...]
    periodic: tuple[bool, ...]

    def coords(self, rank: int) -> tuple[int, ...]:
        found = []
        for length in reversed(self.shape):
            rank, coord = divmod(rank, length)
            found.append(coord)
        return tuple(reversed(found))

    def moved(self, rank: int, direction: Sequence[int]) -> int:
        """The rank that is so many steps away on each axis. The steps wrap around."""
        found = 0
        for coord, step, length in zip(self.coords(rank), direction, self.shape, strict=True):
            found = found * length + (coord + step) % length
        return found

    def line(self, rank: int, axis: int) -> range:
        """The ranks that differ from this one only on `axis`."""
        stride = math.prod(self.shape[axis + 1 :])
        first = rank - self.coords(rank)[axis] * stride
        return range(first, first + self.shape[axis] * stride, stride)


def fill_evenly(lengths: Sequence[int], ranks: int) -> tuple[int, ...] | None:
    """Replace each zero so that the product is `ranks`, as evenly as possible and descending."""
    left, rest = divmod(ranks, math.prod(filter(None, lengths)))
    choices = [] if rest or left < 1 else list(_factorings(left, lengths.count(0), left))
    if not choices:
        return None
    best = iter(
        min(choices, key=lambda c: (c[0] - c[-1], -c[-1], sum(n * n for n in c)) if c else ())
    )
    return tuple(length or next(best) for length in lengths)


def _factorings(number: int, count: int, largest: int) -> Iterator[tuple[int, ...]]:
    if not count or number == 1:
        yield from [(1,) * count] * (number == 1)
        return
    low = [factor for factor in range(1, math.isqrt(number) + 1) if not number % factor]
    for factor in sorted({*low, *(number // factor for factor in low)}):
        if factor <= largest and factor**count >= number:
            yield from (
                (factor, *rest) for rest in _factorings(number // factor, count - 1, factor)
            )
