"""The shape rule: check a collective's arrays and counts, and make the output that is missing."""

from __future__ import annotations

from typing import Self, SupportsIndex

import numpy as np

from ..engine.native import empty_result
from .arrays import Array, Counts, Cut, as_input, as_output, cut, is_immutable, view_of
from .axes import Shape, counted_from_start, row_shape_along, rows_along, whole_number, with_rows
from .part import KEEP_SHAPE, Part

Table = tuple["Counts | None", "Counts | None"]
"""Counts and displacements."""
NO_TABLE: Table = (None, None)


class Operand:
    """The input or the output of a call. Its blocks are equal unless it has a `cut`."""

    __slots__ = ("array", "blocks", "cut")

    def __init__(self, array: Array, blocks: int, cut: Cut | None) -> None:
        self.array = array
        self.blocks = blocks
        self.cut = cut


class ShapeRule(Part):
    """What one rank must pass to a collective with one root."""

    named_axes: tuple[tuple[str, int], ...] = ()
    """The caller's own, if any is not 0. They may count from the end."""

    def along(self, **axes: SupportsIndex) -> Self:
        """Give it one axis for both sides, or one for each."""
        named = tuple((name, whole_number(axis, name)) for name, axis in axes.items())
        if any(axis for _, axis in named):
            self.named_axes = named
        return self

    def settle_axes(self, shape: Shape, whose: str = "x") -> None:
        """Set `axes`, now that one of the call's arrays is known."""
        if self.named_axes:
            axes = [
                counted_from_start(axis, len(shape), name, whose) for name, axis in self.named_axes
            ]
            self.axes = axes[0], axes[-1]
            if self.inter and self.crosses:
                raise ValueError("between two groups, split_axis and concat_axis must be the same")

    @property
    def crosses(self) -> bool:
        return self.axes[0] != self.axes[1]

    def row_shape(self, array: Array) -> Shape:
        return row_shape_along(array.shape, self.axes[0])

    def own_block(self, source: Operand) -> Shape:
        """The shape of what this rank would send itself."""
        shape, axis = source.array.shape, self.axes[0]
        if source.cut and not self.inter:
            return with_rows(shape, axis, source.cut.counts[self.group.rank])
        cuts = len(self.group.local) if self.name == "reduce_scatter" else source.blocks
        return with_rows(shape, axis, rows_along(shape, axis) // cuts)

    def check_alike(self, out: Array, source: Operand) -> None:
        if not self.crosses:
            check_alike(out, source.array, self.axes[0])
            return
        block, joined = self.own_block(source), self.axes[1]
        _check_dtype(out, source.array)
        if with_rows(block, joined, rows_along(out.shape, joined)) != out.shape:
            raise ValueError(
                f"out has the shape {out.shape}, but {self.name} joins blocks "
                f"like {block} along axis {joined}"
            )

    @property
    def table_names(self) -> tuple[tuple[str, str], tuple[str, str]]:
        prefix = "recv_" * (self.name == "alltoallv")
        return ("counts", "displs"), (f"{prefix}counts", f"{prefix}displs")

    def input(self, x: object, table: Table = NO_TABLE) -> Operand:
        array, side = as_input(x), self.sides[0]
        self.settle_axes(array.shape)
        axis = self.axes[0]
        rows, blocks = rows_along(array.shape, axis), None
        if side.stride:
            blocks = self._cut(table, 0)
            if blocks.end > rows or (blocks.packed and blocks.end < rows):
                reach = "add up to" if blocks.packed else "and displs reach row"
                raise ValueError(f"counts {reach} {blocks.end}, but x has {_rows(rows, axis)}")
        elif rows % side.blocks:
            raise ValueError(
                f"{self.name} cuts x into {side.blocks} equal blocks along axis {axis}, "
                f"but x has {_rows(rows)}"
            )
        return Operand(array, side.blocks, blocks)

    def output(
        self, x: object, out: object, source: Operand | None, table: Table = NO_TABLE
    ) -> Operand:
        if self.definition.one_buffer:
            return self._buffer(x)
        side = self.sides[1]
        blocks = self._received(table, source) if side.stride else None
        if out is None:
            return Operand(self._new(x, source, blocks), side.blocks, blocks)
        array = self.as_output(out)
        if source:
            self.check_alike(array, source)
        rows = rows_along(array.shape, self.axes[1])
        if blocks:
            needed = max(blocks.end, rows)
        elif source and (self.name in KEEP_SHAPE or not self.inter):
            needed = self._even_rows(source)
        else:  # only `out` tells what will come
            needed = rows - rows % side.blocks
        if rows != needed:
            raise ValueError(
                f"out has the shape {array.shape}, "
                f"but {self.name} gives {with_rows(array.shape, self.axes[1], needed)}"
            )
        return Operand(array, side.blocks, blocks)

    def as_output(self, out: object) -> Array:
        misplaced = self.name in ("allgatherv", "gatherv") and isinstance(out, list | tuple)
        array = as_output(out, hint="counts go by keyword, as counts=" * misplaced)
        if not self.source:
            self.settle_axes(array.shape, "out")
        return array

    def needs_copy(self, x: object) -> bool:
        """Whether a call that works in `x` must give a new array instead."""
        return view_of(x, "x") is None or (not self.is_root and is_immutable(x))

    def _new(self, x: object, source: Operand | None, blocks: Cut | None) -> Array:
        if source is None and (x is None or self.name not in ("gather", "gatherv", "reduce")):
            raise ValueError(f"{self.name} needs `out` on this rank, to know what it will receive")
        # The root of a call between two groups has no input, so its `x` is only a sample.
        like = source.array if source else as_input(x)
        if self.name in KEEP_SHAPE:
            return empty_result(like.shape, like.dtype)
        self.settle_axes(like.shape)
        source = source or Operand(like, 1, None)
        rows = blocks.end if blocks else self._even_rows(source)
        allocate = np.zeros if blocks and not blocks.packed else empty_result
        return allocate(with_rows(self.own_block(source), self.axes[1], rows), like.dtype)

    def _even_rows(self, source: Operand) -> int:
        """The rows of an output with equal blocks, if the other ranks' inputs are like this one."""
        return self.own_block(source)[self.axes[1]] * self.sides[1].blocks

    def _buffer(self, x: object) -> Operand:
        """The one array of a bcast, which the root only reads."""
        if x is None:
            raise TypeError(
                "bcast needs an array on every rank, not None. "
                "With comm.objects.bcast only the root needs a value."
            )
        if self.needs_copy(x):
            return Operand(np.array(as_input(x)), 1, None)
        array = as_input(x) if self.is_root else as_output(x, "x")
        return Operand(array, 1, None)

    def _received(self, table: Table, source: Operand | None) -> Cut:
        blocks, names = self._cut(table, 1), self.table_names[1]
        if not blocks.packed:
            blocks.check_apart(names[1])
        if source and not self.inter:
            rank = self.group.rank
            sent = self.own_block(source)[self.axes[1]]
            if sent != blocks.counts[rank]:
                raise ValueError(
                    f"{names[0]}[{rank}] is {blocks.counts[rank]}, "
                    f"but this rank sends itself {_rows(sent, self.axes[1])}"
                )
        return blocks

    def _cut(self, table: Table, side: int) -> Cut:
        counts, displs = table
        if counts is None:
            raise ValueError(f"{self.name} needs `{self.table_names[side][0]}` on this rank")
        return cut(counts, displs, self.sides[side].blocks, self.table_names[side])


def check_alike(out: Array, x: Array, axis: int = 0) -> None:
    _check_dtype(out, x)
    if with_rows(out.shape, axis, 0) != with_rows(x.shape, axis, 0) or 0 < axis >= out.ndim:
        raise ValueError(
            f"out has the shape {out.shape} and x has {x.shape}, but only axis {axis} may differ"
        )


def _check_dtype(out: Array, x: Array) -> None:
    if out.dtype != x.dtype:
        raise TypeError(f"out has the dtype {out.dtype}, but x has {x.dtype}")


def _rows(count: int, axis: int = 0) -> str:
    return f"{count} row{'s' * (count != 1)}" + f" along axis {axis}" * bool(axis)
