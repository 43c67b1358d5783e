"""Blocks: names for parts of a buffer, free of addresses and lengths.

A *buffer* is the input, the output or one scratch temporary. A *position* in it is a fixed-point
number: block `i` runs from `i * ONE` to `(i + 1) * ONE`. Once that block is bound to `n` rows,
the position `i * ONE + f` is its row `n * f // ONE`. A *span* is the stretch between two
positions, so a run of a thousand blocks costs no more to describe than one block.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias, overload

# Rich in small factors, so that `split(6)` cuts where `split(2)` and then `split(3)` do.
# The engine has the same number in engine/core/program.h.
ONE = 2**16 * 3**5 * 5**3 * 7**2 * 11 * 13 * 17 * 19 * 23

INPUT = 0
OUTPUT = 1

Span: TypeAlias = tuple[int, int, int]
"""Buffer, start and stop. Buffers above `OUTPUT` are scratch."""


class Block:
    """One block of a buffer, or a part of one."""

    __slots__ = ("span",)

    def __init__(self, span: Span) -> None:
        self.span = span

    def split(self, parts: int) -> Blocks:
        """Cut the block into `parts` parts whose lengths differ by one row at most."""
        parts = operator.index(parts)
        if parts < 1:
            raise ValueError(f"a block splits into 1 or more parts, not {parts}")
        return Blocks(self.span, parts, range(parts))

    def __repr__(self) -> str:
        return name_span(self.span)


class Blocks(Sequence[Block]):
    """Neighbouring blocks: those at `chosen` among the `parts` equal parts of `whole`."""

    __slots__ = ("chosen", "parts", "whole", "width")

    def __init__(self, whole: Span, parts: int, chosen: range) -> None:
        self.whole = whole
        self.parts = parts
        self.chosen = chosen
        width, rest = divmod(whole[2] - whole[1], parts)
        self.width = 0 if rest else width
        """The width of every part, or 0 if they differ."""

    @classmethod
    def of(cls, buffer: int, count: int) -> Blocks:
        """The first `count` blocks of a buffer."""
        return cls((buffer, 0, count * ONE), max(count, 1), range(count))

    @property
    def span(self) -> Span:
        return self._between(self.chosen.start, self.chosen.start + len(self.chosen))

    def _between(self, first: int, last: int) -> Span:
        buffer, start, stop = self.whole
        if self.width:
            return buffer, start + self.width * first, start + self.width * last
        # Rounding up keeps a cut on the row where exact arithmetic would put it.
        return (
            buffer,
            start - (start - stop) * first // self.parts,
            start - (start - stop) * last // self.parts,
        )

    def __len__(self) -> int:
        return len(self.chosen)

    @overload
    def __getitem__(self, index: int) -> Block: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Block]: ...
    def __getitem__(self, index: int | slice) -> Block | Sequence[Block]:
        if isinstance(index, slice):
            chosen = self.chosen[index]
            if chosen.step == 1:
                return Blocks(self.whole, self.parts, chosen)
            return [Block(self._between(at, at + 1)) for at in chosen]
        try:
            at = self.chosen[index]
        except IndexError:
            raise IndexError(f"there is no block {index} among these {len(self)}") from None
        return Block(self._between(at, at + 1))

    def __iter__(self) -> Iterator[Block]:
        return (Block(self._between(at, at + 1)) for at in self.chosen)

    def __add__(self, other: Iterable[Block]) -> list[Block]:
        return [*self, *other]

    def __radd__(self, other: Iterable[Block]) -> list[Block]:
        return [*other, *self]

    def __repr__(self) -> str:
        return name_span(self.span)


Data: TypeAlias = "Block | Sequence[Data]"
"""What a step takes: a block, a slice of blocks, or a list of either."""


def spans_of(data: Data) -> tuple[Span, ...]:
    """The spans that `data` names, in order."""
    if isinstance(data, Block):
        return (data.span,)
    if type(data) is Blocks:  # `isinstance` is slow for a Sequence
        return (data.span,) if data.chosen else ()
    if not isinstance(data, list | tuple):
        raise TypeError(f"a step takes a block or a list of blocks, not {type(data).__name__}")
    return merged([span for item in data for span in spans_of(item)])


def merged(spans: Iterable[Span]) -> tuple[Span, ...]:
    """The same data in the fewest spans."""
    result: list[Span] = []
    for buffer, start, stop in spans:
        if start == stop:
            continue
        if result and result[-1][0] == buffer and result[-1][2] == start:
            start = result.pop()[1]
        result.append((buffer, start, stop))
    return tuple(result)


def width(spans: Iterable[Span]) -> int:
    """The spans' total width, where a whole block is `ONE`."""
    total = 0
    for _, start, stop in spans:
        total += stop - start
    return total


def pieces(span: Span) -> Iterator[tuple[int, int, int]]:
    """Cut a span at block edges: each block's index, and the start and stop inside that block."""
    _, start, stop = span
    left = stop - start
    index, start = divmod(start, ONE)
    while start + left > ONE:
        yield index, start, ONE
        index, start, left = index + 1, 0, left - (ONE - start)
    if left > 0:
        yield index, start, start + left


def aligned(*operands: Sequence[Span]) -> Iterator[tuple[Span, ...]]:
    """Walk operands of equal width side by side, giving one equally wide span of each."""
    if all(len(operand) == 1 for operand in operands):
        yield tuple(operand[0] for operand in operands)
        return
    rests = [list(reversed(operand)) for operand in operands]
    while all(rests):
        heads = [rest.pop() for rest in rests]
        step = min(stop - start for _, start, stop in heads)
        yield tuple((buffer, start, start + step) for buffer, start, _ in heads)
        for rest, (buffer, start, stop) in zip(rests, heads, strict=True):
            if start + step < stop:
                rest.append((buffer, start + step, stop))


def name_span(span: Span) -> str:
    """A span as its author would write it, such as `output[2:4]` or `input[0][1/4:1/2]`."""
    from fractions import Fraction

    buffer, start, stop = span
    name = ("input", "output")[buffer] if buffer <= OUTPUT else f"scratch{buffer - OUTPUT}"
    first, last = start // ONE, -(-stop // ONE)
    name += f"[{first}]" if last == first + 1 else f"[{first}:{last}]"
    if start % ONE or stop % ONE:
        ends = (Fraction(end - first * ONE, ONE).limit_denominator() for end in (start, stop))
        name += "[{}:{}]".format(*ends)
    return name
