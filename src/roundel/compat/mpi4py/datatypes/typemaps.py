"""Where a datatype's bytes lie."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ....engine.native import Layout
from ....runtime.arrays import Array

Loops = tuple[tuple[int, int], ...]
_NO_RUNS = np.empty((0, 2), np.int64)


@dataclass(eq=False)
class TypeMap:
    """A type map: runs of bytes, repeated by nested loops. So a subarray of any size is small."""

    runs: Array
    """An offset and a length in each row."""
    loops: Loops
    """The count and the stride of each, outermost first."""
    size: int
    lb: int
    extent: int
    true_lb: int
    true_extent: int
    alignment: int
    parts: tuple[tuple[TypeMap, int], ...]
    """The type signature: so many of each of these, in order. Empty for a basic type."""
    item: np.dtype[Any] | None
    """What a predefined operator takes as one packed item, if the parts all have the same."""
    by_address: bool = False
    """Whether some displacement was given in bytes, and so may lead into another object."""

    @cached_property
    def whole(self) -> bool:
        """Whether one element is a single run."""
        return len(self.runs) <= 1 and not self.loops

    @cached_property
    def dense(self) -> bool:
        """Whether any number of elements are a single run."""
        return self.whole and (self.extent == self.size or not self.size)

    def reach(self, count: int) -> tuple[int, int]:
        """The first byte that `count` elements touch, and the end of the last."""
        last = (count - 1) * self.extent
        return self.true_lb + min(last, 0), self.true_lb + self.true_extent + max(last, 0)

    @cached_property
    def layout(self) -> Layout:
        """The same for the engine."""
        return Layout(self.extent, self.loops if self.size else (), np.ascontiguousarray(self.runs))

    @cached_property
    def elements(self) -> int:
        """The number of basic elements in one of these."""
        return (
            sum(part.elements * n for part, n in self.parts) if self.parts else int(self.size > 0)
        )

    def measure(self, amount: int, *, in_bytes: bool) -> int | None:
        """The basic elements in so many bytes, or the reverse. None if they end inside one."""
        given, wanted = ("size", "elements") if in_bytes else ("elements", "size")
        if not self.size:
            return None if amount else 0
        whole, amount = divmod(amount, getattr(self, given))
        total: int = whole * getattr(self, wanted)
        for part, count in self.parts:
            share = min(amount, count * getattr(part, given))
            inner = part.measure(share, in_bytes=in_bytes)
            if inner is None:
                return None
            total, amount = total + inner, amount - share
        return None if amount else total

    def basics(self, count: int = 1) -> Iterator[tuple[TypeMap, int]]:
        """The type signature as so many of each basic type."""
        if not self.parts:
            yield from [(self, count)] * (self.size > 0)
        for _ in range(count if len(self.parts) > 1 else 1):
            for part, n in self.parts:
                yield from part.basics(n if len(self.parts) > 1 else n * count)

    def resized(self, lb: int, extent: int) -> TypeMap:
        return replace(self, lb=lb, extent=extent)

    def shifted(self, offset: int) -> TypeMap:
        if not offset:
            return self
        runs = self.runs + np.array([offset, 0])
        return replace(self, runs=runs, lb=self.lb + offset, true_lb=self.true_lb + offset)

    def repeated(self, count: int, stride: int | None = None) -> TypeMap:
        """`count` of these, `stride` bytes or one extent apart."""
        if count <= 1:
            return self if count else replace(EMPTY, item=self.item)
        stride = self.extent if stride is None else stride
        runs, loops = self.runs, self.loops
        if self.whole and stride == self.size:
            runs = runs * np.array([1, count])
        elif loops and stride == loops[0][0] * loops[0][1]:
            loops = ((count * loops[0][0], loops[0][1]), *loops[1:])
        elif self.size:
            loops = ((count, stride), *loops)
        last = (count - 1) * stride
        return self._spread(runs, loops, count, min(last, 0), abs(last))

    def _spread(self, runs: Array, loops: Loops, count: int, first: int, spread: int) -> TypeMap:
        """`count` of these, with origins from `first` to `first + spread`."""
        bounds = (
            self.lb + first,
            self.extent + spread,
            self.true_lb + first,
            self.true_extent + spread,
        )
        parts = ((self, count),)
        return TypeMap(
            runs,
            loops,
            count * self.size,
            *bounds,
            self.alignment,
            parts,
            self.item,
            self.by_address,
        )

    def all_runs(self) -> Array:
        runs = self.runs
        for count, stride in reversed(self.loops):
            runs = _copies(runs, np.arange(count) * stride)
        return runs

    def placed(self, counts: Array, offsets: Array) -> TypeMap:
        """`counts[i]` of these at each of the byte `offsets`."""
        counts, offsets = counts[counts > 0], offsets[counts > 0]
        if len(counts) <= 1:
            return self.repeated(int(counts.sum())).shifted(int(offsets.sum()))
        if self.dense:
            runs = np.stack([offsets + self.true_lb, counts * self.size], axis=1)
        else:
            within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
            runs = _copies(self.all_runs(), np.repeat(offsets, counts) + within * self.extent)
        origins = np.concatenate([offsets, offsets + (counts - 1) * self.extent])
        first, spread = int(origins.min()), int(np.ptp(origins))
        return self._spread(_joined(runs), (), int(counts.sum()), first, spread)


EMPTY = TypeMap(_NO_RUNS, (), 0, 0, 0, 0, 0, 1, (), None)


def basic(dtype: np.dtype[Any]) -> TypeMap:
    size = dtype.itemsize
    return TypeMap(np.array([[0, size]]), (), size, 0, size, 0, size, dtype.alignment, (), dtype)


def record(fields: Sequence[TypeMap]) -> TypeMap:
    """The fields in order, each where it lies, and padded to the strictest alignment as in C."""
    if not fields:
        return EMPTY
    filled = [field for field in fields if field.size]
    lb = min(field.lb for field in fields)
    extent = max(field.lb + field.extent for field in fields) - lb
    true_lb = min((field.true_lb for field in filled), default=0)
    true_ub = max((field.true_lb + field.true_extent for field in filled), default=0)
    alignment = max(field.alignment for field in fields)
    items = {field.item for field in filled}
    if len(filled) == 1:
        runs, loops = filled[0].runs, filled[0].loops
    else:
        runs, loops = _joined(np.concatenate([field.all_runs() for field in fields])), ()
    bounds = lb, extent + -extent % alignment, true_lb, true_ub - true_lb
    size, parts = sum(field.size for field in filled), tuple((field, 1) for field in filled)
    item = items.pop() if len(items) == 1 else None
    return TypeMap(runs, loops, size, *bounds, alignment, parts, item, by_address=True)


def _copies(runs: Array, origins: Array) -> Array:
    copies = np.tile(runs, (len(origins), 1, 1))
    copies[:, :, 0] += origins[:, None]
    return copies.reshape(-1, 2)


def _joined(runs: Array) -> Array:
    """The same bytes in the same order, in the fewest runs."""
    runs = runs[runs[:, 1] > 0]
    if len(runs) < 2:
        return runs
    offsets, lengths = runs.T
    firsts = np.concatenate(([True], offsets[1:] != (offsets + lengths)[:-1])).nonzero()[0]
    joined = runs[firsts]
    joined[:, 1] = np.add.reduceat(lengths, firsts)
    return joined
