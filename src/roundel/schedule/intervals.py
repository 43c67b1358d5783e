"""A value for every position of every buffer, stored by stretches."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Generic, TypeVar

from .blocks import Span

T = TypeVar("T")


class SpanMap(Generic[T]):
    """Maps positions to values, which must be immutable because stretches share them."""

    def __init__(self, default: T) -> None:
        self._default = default
        # Per buffer: `values[i]` holds from `cuts[i]` up to the next cut.
        self._buffers: dict[int, tuple[list[int], list[T]]] = {}

    def cover(self, span: Span) -> tuple[list[T], int, int]:
        """A list of values, and the range of it that makes up just `span`, to read or change."""
        buffer, start, stop = span
        if buffer not in self._buffers:
            self._buffers[buffer] = [0], [self._default]
        cuts, values = self._buffers[buffer]
        first = bisect_left(cuts, start)
        if first == len(cuts) or cuts[first] != start:
            cuts.insert(first, start)
            values.insert(first, values[first - 1])
        last = first + 1
        if last < len(cuts) and cuts[last] < stop:
            last = bisect_left(cuts, stop, last)
        if last == len(cuts) or cuts[last] != stop:
            cuts.insert(last, stop)
            values.insert(last, values[last - 1])
        return values, first, last

    def set(self, span: Span, value: T) -> list[T]:
        """Give all of `span` one value, and return the values that it had."""
        values, first, last = self.cover(span)
        old = values[first:last]
        values[first] = value
        if last > first + 1:
            del values[first + 1 : last], self._buffers[span[0]][0][first + 1 : last]
        return old

    def items(self, span: Span) -> Iterator[tuple[Span, T]]:
        """The stretches of `span`, each with its value."""
        buffer, start, stop = span
        cuts, values = self._buffers.get(buffer) or ([0], [self._default])
        at = bisect_right(cuts, start)
        while at < len(cuts) and cuts[at] < stop:
            yield (buffer, start, cuts[at]), values[at - 1]
            start = cuts[at]
            at += 1
        yield (buffer, start, stop), values[at - 1]
