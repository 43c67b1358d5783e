"""The shape rule: check a collective's arrays and counts, and make the output that is missing."""

from __future__ import annotations

import numpy as np

from .arrays import Array, Counts, Cut, as_input, as_output, cut, rows_of, view_of
from .part import KEEP_SHAPE, Part

Table = tuple["Counts | None", "Counts | None"]
"""Counts and displacements."""
NO_TABLE: Table = (None, None)


class Operand:
    """The input or the output of a call. Its blocks are equal unless it has a `cut`."""

    __slots__ = ("array", "blocks", "cut", "origin")

    def __init__(self, array: Array, blocks: int, cut: Cut | None, origin: object = None) -> None:
        self.array = array
        self.blocks = blocks
        self.cut = cut
        self.origin = origin
        """The list that `array` is a copy of, if it is one."""


class ShapeRule(Part):
    """What one rank must pass to a collective with one root."""

    @property
    def table_names(self) -> tuple[tuple[str, str], tuple[str, str]]:
        prefix = "recv_" * (self.name == "alltoallv")
        return ("counts", "displs"), (f"{prefix}counts", f"{prefix}displs")

    def input(self, x: object, table: Table = NO_TABLE) -> Operand:
        array, side = as_input(x), self.sides[0]
        rows, blocks = rows_of(array), None
        if side.stride:
            blocks = self._cut(table, 0)
            if blocks.end > rows or (blocks.packed and blocks.end < rows):
                reach = "add up to" if blocks.packed else "and displs reach row"
                raise ValueError(f"counts {reach} {blocks.end}, but x has {_rows(rows)}")
        elif rows % side.blocks:
            raise ValueError(
                f"{self.name} cuts x into {side.blocks} equal blocks along axis 0, "
                f"but x has {_rows(rows)}"
            )
        return Operand(array, side.blocks, blocks, x if isinstance(x, list | tuple) else None)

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
            check_alike(array, source.array)
        rows = rows_of(array)
        if blocks:
            needed = max(blocks.end, rows)
        elif source and (self.name in KEEP_SHAPE or not self.inter):
            needed = self._even_rows(source)
        else:  # only `out` tells what will come
            needed = rows - rows % side.blocks
        if rows != needed:
            raise ValueError(
                f"out has the shape {array.shape}, "
                f"but {self.name} gives {(needed, *array.shape[1:])}"
            )
        return Operand(array, side.blocks, blocks)

    def as_output(self, out: object) -> Array:
        misplaced = self.name in ("allgatherv", "gatherv") and isinstance(out, list | tuple)
        return as_output(out, hint="counts go by keyword, as counts=" * misplaced)

    def _new(self, x: object, source: Operand | None, blocks: Cut | None) -> Array:
        if source is None and (x is None or self.name not in ("gather", "gatherv", "reduce")):
            raise ValueError(f"{self.name} needs `out` on this rank, to know what it will receive")
        # The root of a call between two groups has no input, so its `x` is only a sample.
        like = source.array if source else as_input(x)
        if self.name in KEEP_SHAPE:
            return np.empty(like.shape, like.dtype)
        rows = blocks.end if blocks else self._even_rows(source or Operand(like, 1, None))
        allocate = np.zeros if blocks and not blocks.packed else np.empty
        return allocate((rows, *like.shape[1:]), like.dtype)

    def _even_rows(self, source: Operand) -> int:
        """The rows of an output with equal blocks, if the other ranks' inputs are like this one."""
        group = self.group
        if source.cut:
            return source.cut.counts[group.rank]
        cuts = len(group.local) if self.name == "reduce_scatter" else source.blocks
        return rows_of(source.array) // cuts * self.sides[1].blocks

    def _buffer(self, x: object) -> Operand:
        """The one array of a bcast, which the root only reads."""
        if x is None:
            raise TypeError(
                "bcast needs an array on every rank, not None. "
                "With comm.objects.bcast only the root needs a value."
            )
        if view_of(x, "x") is None:
            origin = x if self.is_root and isinstance(x, list | tuple) else None
            return Operand(np.array(as_input(x)), 1, None, origin)
        array = as_input(x) if self.is_root else as_output(x, "x")
        return Operand(array, 1, None)

    def _received(self, table: Table, source: Operand | None) -> Cut:
        blocks, names = self._cut(table, 1), self.table_names[1]
        if not blocks.packed:
            blocks.check_apart(names[1])
        if source and not self.inter:
            rank = self.group.rank
            sent = source.cut.counts[rank] if source.cut else rows_of(source.array)
            if sent != blocks.counts[rank]:
                raise ValueError(
                    f"{names[0]}[{rank}] is {blocks.counts[rank]}, "
                    f"but this rank sends itself {_rows(sent)}"
                )
        return blocks

    def _cut(self, table: Table, side: int) -> Cut:
        counts, displs = table
        if counts is None:
            raise ValueError(f"{self.name} needs `{self.table_names[side][0]}` on this rank")
        return cut(counts, displs, self.sides[side].blocks, self.table_names[side])


def check_alike(out: Array, x: Array) -> None:
    if out.dtype != x.dtype:
        raise TypeError(f"out has the dtype {out.dtype}, but x has {x.dtype}")
    if out.shape[1:] != x.shape[1:]:
        raise ValueError(
            f"out has the shape {out.shape} and x has {x.shape}, but only axis 0 may differ"
        )


def _rows(count: int) -> str:
    return f"{count} row{'s' * (count != 1)}"
