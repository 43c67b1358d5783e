"""A cell's arrays on one rank, and the check of its output against NumPy."""

from __future__ import annotations

import mmap
from collections.abc import Callable
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..algorithms.collectives import COLLECTIVES
from ..schedule import Setting
from .cell import Cell

Array = NDArray[Any]
Allocate = Callable[[int, np.dtype[Any]], Array]

PERIOD = 4093
"""A rank's input repeats after this many elements, so any rank can work out any part of it
cheaply. It is a prime, so that a block in the wrong place does not match by chance."""
MOST_VARIANTS = 4096


class Call(NamedTuple):
    """The arguments of one call."""

    number: int
    x: Array | None
    out: Array | None
    counts: list[int]
    recv_counts: list[int]


class Arrays:
    """One input and one output, and the calls that are made on them in turn."""

    def __init__(self, cell: Cell, rank: int, size: int, allocate: Allocate = np.empty) -> None:
        self.cell, self.rank, self.size = cell, rank, size
        self._definition = COLLECTIVES[cell.collective]
        self._lengths = _lengths(cell)
        self._flipped = False
        # A rank with no input rewrites one like the root's anyway, or it would be timed waiting
        # for the root to finish rewriting.
        room = self._blocks(0)[0], self._blocks(rank)[1]
        self._input, self._output = (
            _place(allocate, blocks * max(self._lengths), cell.element, offset)
            for blocks, offset in zip(room, cell.offsets or (None, None), strict=True)
        )
        self._input[:] = np.resize(_period(rank, size, cell.element), len(self._input))
        self.bits, self.mask = _bits(self._input)
        """`bits ^= mask` rewrites the input, and doing it again brings the first values back."""
        self.calls = [self._call(number) for number in range(len(self._lengths))]

    def renew(self) -> None:
        """Change the input and spoil the output, so that no earlier result can pass the check."""
        self.bits ^= self.mask
        self._flipped = not self._flipped
        self._output.view(np.uint8).fill(0xFF)

    def is_right(self, call: Call) -> bool:
        """Whether the output holds the result of `call`."""
        if call.out is None:
            return True
        blocks = np.split(call.out, list(accumulate(call.recv_counts[:-1])))
        return all(
            _repeats(block, self._expected(call.number, index))
            for index, block in enumerate(blocks)
        )

    def _blocks(self, rank: int) -> tuple[int, int]:
        """How many blocks a rank's input and output have."""
        if self._definition.one_buffer:
            return (1, 0) if rank == 0 else (0, 1)
        x, out = self._definition.sides(Setting(self.size), rank)
        return x.blocks if x.held else 0, out.blocks if out.held else 0

    def _length(self, number: int, source: int, dest: int) -> int:
        if self.cell.collective == "alltoallv":
            number += source * self.size + dest
        return self._lengths[number % len(self._lengths)]

    def _call(self, number: int) -> Call:
        sent, received = self._blocks(self.rank)
        counts = [self._length(number, self.rank, peer) for peer in range(sent)]
        recv_counts = [self._length(number, peer, self.rank) for peer in range(received)]
        x = self._input[: sum(counts)] if sent else None
        out = self._output[: sum(recv_counts)] if received else None
        return Call(number, x, out, counts, recv_counts)

    def _expected(self, number: int, index: int) -> Array:
        """The first period of an output block."""
        sources, block = self._definition.delivers(Setting(self.size), self.rank, index)
        start = sum(self._length(number, sources[0], dest) for dest in range(block))
        parts = np.stack([_period(source, self.size, self.cell.element) for source in sources])
        if self._flipped:
            bits, mask = _bits(parts)
            bits ^= mask
        total: Array = parts.sum(axis=0, dtype=parts.dtype)
        return np.roll(total, -start)


def _lengths(cell: Cell) -> list[int]:
    """The block lengths that calls go through: the cell's own, or from half of it to 1.5 times."""
    length = cell.nbytes // cell.element.itemsize
    if not cell.vary:
        return [length]
    random = np.random.default_rng(0)
    reach, pairs = max(length // 2, 1), MOST_VARIANTS // 2
    if cell.collective == "alltoallv":  # a length may come again, beside other lengths
        steps = random.choice(reach, pairs)
    else:
        steps = random.choice(reach, min(reach, pairs), replace=False)
    # Each long block is followed by an equally short one, so all batches move the same bytes.
    return [length + sign * (int(step) + 1) for step in steps for sign in (1, -1)]


def _place(allocate: Allocate, length: int, element: np.dtype[Any], offset: int | None) -> Array:
    if offset is None:
        return allocate(length, element)
    nbytes = length * element.itemsize
    memory = allocate(nbytes + mmap.PAGESIZE, np.dtype(np.uint8))
    start = (offset - memory.ctypes.data) % mmap.PAGESIZE
    return memory[start : start + nbytes].view(element)


@cache
def _period(rank: int, size: int, element: np.dtype[Any]) -> Array:
    """Whole numbers so small that their sum over all ranks is exact in any order."""
    exact = 2**8 if element.itemsize == 2 else 2**24
    return np.random.default_rng(rank).integers(1, max(exact // size, 2), PERIOD).astype(element)


def _bits(array: Array) -> tuple[Array, Array]:
    """The array as unsigned integers, and the bit to flip: an integer's lowest, a float's sign."""
    bits = array.view(f"u{array.itemsize}")
    return bits, np.array(1 if array.dtype.kind == "i" else 1 << 8 * array.itemsize - 1, bits.dtype)


def _repeats(block: Array, period: Array) -> bool:
    """Whether `block` is `period` over and over, bit for bit."""
    block, period = _bits(block)[0], _bits(period)[0]
    whole = len(block) - len(block) % PERIOD
    body, tail = block[:whole].reshape(-1, PERIOD), block[whole:]
    return bool((body == period).all() and (tail == period[: len(tail)]).all())


def memory_for(cell: Cell, ranks: int) -> int:
    """About the bytes that a cell takes on all ranks, with as much again for scratch and checks."""
    sides = [COLLECTIVES[cell.collective].sides(Setting(ranks), rank) for rank in (0, ranks - 1)]
    blocks = sides[0][0].blocks + sides[1][1].blocks  # the root's input, and another's output
    return int(2 * ranks * blocks * cell.nbytes * (1.5 if cell.vary else 1))
