"""Cut every block at every position that any step names, so that steps touch whole cells.

A cell's *length* is a number that stands for its block's label and its part of the block. Two
cells are sure to hold equally many rows, whatever the counts, just when these numbers are equal.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property

from ...algorithms.collectives import Collective
from ...schedule import ONE, OUTPUT, Schedule, Scratch, Span
from ...schedule.blocks import name_span
from .faults import Fault, name_rank

Cells = Sequence[int]


class Grid:
    """The cuts that all blocks of one setting share."""

    def __init__(self, schedules: Iterable[Schedule]) -> None:
        ends = {0}
        for schedule in schedules:
            ends.update(side.blocks * ONE for side in schedule.sides)
            for scratch in schedule.scratch:
                ends.add(scratch.start)
                ends.add(scratch.stop)
            for step in schedule.steps:
                for _, start, stop in step.left + step.right + step.target:
                    ends.add(start)
                    ends.add(stop)
        self.cuts = [*sorted({end % ONE for end in ends}), ONE]
        self.parts = len(self.cuts) - 1
        part = {cut: index for index, cut in enumerate(self.cuts)}
        self.cell = {end: end // ONE * self.parts + part[end % ONE] for end in ends}
        """How many cells of a buffer come before a position."""
        self._lengths: dict[tuple[int, int, int, int], list[int]] = {}

    def lengths(self, label: int, stride: int, start: int, stop: int) -> list[int]:
        """The lengths of some cells of a buffer whose block `i` has `label + stride * i`."""
        key = label, stride, start, stop
        if key not in self._lengths:
            pairs = (divmod(cell, self.parts) for cell in range(start, stop))
            self._lengths[key] = [(label + stride * i) * self.parts + part for i, part in pairs]
        return self._lengths[key]

    def span(self, buffer: int, cell: int) -> Span:
        block, part = divmod(cell, self.parts)
        return buffer, block * ONE + self.cuts[part], block * ONE + self.cuts[part + 1]


class Program:
    """A schedule whose buffers lie end to end in one row of cells."""

    def __init__(self, schedule: Schedule, grid: Grid, definition: Collective) -> None:
        self.schedule = schedule
        self.grid = grid
        self.lengths: list[int] = []
        self._firsts: list[int] = []  # each buffer's first cell
        self._buffers: dict[int, tuple[int, int, int]] = {}  # the cell of position 0, start, stop
        for side in schedule.sides:
            self._add_buffer(side.first, side.stride, 0, side.blocks * ONE if side.held else 0)
        self.input = range(self._firsts[OUTPUT])
        self.output = range(len(self.input), len(self.lengths))
        for scratch in schedule.scratch:
            self._add_scratch(scratch)

        self.given: Cells = self.input
        """Where the cells of the caller's input are at the start."""
        self.read_only = self.input
        if definition.one_buffer and schedule.rank == schedule.setting.root:
            self.given = self.read_only = self.output
        elif schedule.shift is not None:
            offset = self.output.start + schedule.shift * grid.parts
            self.given = [c + offset if c + offset in self.output else c for c in self.input]

        self.operands = [
            (
                self._cells(step.left, index) if step.left else (),
                self._cells(step.right, index) if step.right else (),
                self._cells(step.target, index) if step.target else (),
            )
            for index, step in enumerate(schedule.steps)
        ]
        """The left, right and target cells of each step."""

    def equally_long(self, one: int, other: int) -> bool:
        """Whether two lengths are equal because this form gives their cells one memory."""
        return (one, other) in self._shared or (other, one) in self._shared

    @cached_property
    def _shared(self) -> set[tuple[int, int]]:
        return {(self.lengths[cell], self.lengths[self.given[cell]]) for cell in self.input}

    def name(self, cell: int) -> str:
        """A cell as its author would write it."""
        buffer = bisect_right(self._firsts, cell) - 1
        return name_span(self.grid.span(buffer, cell - self._buffers[buffer][0]))

    def fault(self, what: str, *steps: int) -> Fault:
        """A fault of this rank. `what` follows the rank's name."""
        locations = ((self.schedule, index) for index in steps)
        return Fault(f"{name_rank(self.schedule)} {what}", *locations)

    def _add_buffer(self, label: int, stride: int, start: int, stop: int) -> None:
        first, last = self.grid.cell[start], self.grid.cell[stop]
        self._firsts.append(len(self.lengths))
        self._buffers[len(self._buffers)] = len(self.lengths) - first, start, stop
        self.lengths += self.grid.lengths(label, stride, first, last)

    def _add_scratch(self, scratch: Scratch) -> None:
        side = self.schedule.sides[scratch.side]
        last_model = scratch.first + scratch.stride * ((scratch.stop - 1) // ONE)
        if scratch.slot >= 0 and scratch.start >= 0 and side.held and last_model < side.blocks:
            label, stride = side.label(scratch.first), side.stride * scratch.stride
            self._add_buffer(label, stride, scratch.start, scratch.stop)
        else:  # it gets no memory, so any use of it is a fault
            self._add_buffer(0, 0, 0, 0)

    def _cells(self, spans: tuple[Span, ...], index: int) -> Cells:
        cell = self.grid.cell
        cells: list[int] = []
        for buffer, start, stop in spans:
            zero, low, high = self._buffers.get(buffer, (0, 0, 0))
            if not low <= start < stop <= high:
                name = name_span((buffer, start, stop))
                raise self.fault(f"uses {name}, which is outside its buffer", index)
            cells += range(zero + cell[start], zero + cell[stop])
        return cells
