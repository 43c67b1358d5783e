"""Check a collective's arguments, and describe the call for the engine."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..algorithms import Algorithm
from ..algorithms.collectives import COLLECTIVES
from ..engine.native import Plan, address_of, use_types
from ..schedule import Setting, Side
from .arrays import Array, Counts, Cut, as_input, as_output, bytes_of, cut, rows_of, view_of
from .group import Group, Root
from .operators import Operator, OpLike, resolve
from .plans import KEEP_SHAPE, Kind, lead_side, plan_for
from .requests import PersistentRequest, Request
from .staging import Staging

Table = tuple["Counts | None", "Counts | None"]
"""Counts and displacements."""


class Call(NamedTuple):
    """What the engine runs. engine/binding/entry_type.c reads the fields by position."""

    plan: Plan
    given: tuple[Any, ...]
    """The array, the counts and the displacements of the input, and then of the output.
    In place of an array there may be a tuple with an array for each block."""
    result: object = None
    before: Callable[[], object] | None = None
    after: Callable[[Any], object] | None = None
    """Gets `result`, and gives what the caller gets."""
    repeats: bool = False
    """Whether the plan can take arguments like these as they are."""


use_types(Call, Request, PersistentRequest)


class Style(NamedTuple):
    """How a set of collectives takes its arguments."""

    group: Group
    persistent: bool
    flat: bool = False
    """Ignore shapes, as MPI does. Unless they are reduced, arrays and counts are plain bytes."""
    label: str = ""
    """A name for errors in place of the collective's own."""


class _Operand(NamedTuple):
    array: Array
    side: Side
    cut: Cut | None

    def blocks(self, row_bytes: int) -> list[tuple[int, int]]:
        """The address and the bytes of each block."""
        base, count = address_of(self.array), self.side.blocks
        if self.cut:
            return [(base + start * row_bytes, n * row_bytes) for start, n in self.cut.blocks()]
        each = self.array.nbytes // count
        return [(base + index * each, each) for index in range(count)]

    def given(self) -> tuple[Any, ...]:
        return (
            (self.array, self.cut.counts, self.cut.displs) if self.cut else (self.array, None, None)
        )


_ABSENT = (None, None, None)


class Description:
    """Works out one call. `x` and `out` are ignored on a rank that has no such side."""

    def __init__(self, style: Style, collective: str, root: Root = 0) -> None:
        self._style = style
        self.name = collective
        self._definition = COLLECTIVES[collective]
        group = style.group
        if group.setting.first_group and collective in ("scan", "exscan"):
            raise ValueError(f"{collective} is not defined between two groups")
        self.setting: Setting = group.rooted_at(root) if self._definition.rooted else group.setting
        self.sides = self._definition.sides(self.setting, group.index)
        self._staging = Staging(self._definition.reduces)
        self._as_given = not self.setting.first_group

    def call(
        self,
        x: object,
        out: object,
        algorithm: Algorithm | str | None,
        op: OpLike | None = None,
        sent: Table = (None, None),
        received: Table = (None, None),
    ) -> Call:
        style, name = self._style, self.name
        source = self._input(x, sent) if self.sides[0].held else None
        target = self._output(x, out, source, received) if self.sides[1].held else None
        sample = source or target
        if sample is None:
            plan = plan_for(style.group, self._kind(algorithm))
            return Call(plan, _ABSENT * 2, repeats=self._as_given)

        dtype, row_shape = sample.array.dtype, sample.array.shape[1:]
        operator = None if op is None and not self._definition.reduces else resolve(op, dtype)  # type: ignore[arg-type]
        if operator and not operator.elementwise:
            row_shape = self._whole_row(operator, sample.array)
        row_bytes = dtype.itemsize * math.prod(row_shape)
        visible = target.array if target else None
        source, target, shift = self._stage(x, source, target, row_bytes)
        if operator and operator.mean and target:
            self._divide_after(target.array)

        size_class = -1
        if (lead := lead_side(name, self.setting)) >= 0 and (leader := (source, target)[lead]):
            total = sum(leader.cut.counts) * row_bytes if leader.cut else leader.array.nbytes
            size_class = (total // leader.side.blocks).bit_length()
        typed = None if style.flat and not operator else dtype
        plan = plan_for(
            style.group, self._kind(algorithm, typed, row_shape, operator, shift, size_class)
        )
        given = (*(source.given() if source else _ABSENT), *(target.given() if target else _ABSENT))

        result = None if target is None else visible if out is None else out
        unwraps = out is None and visible is not None and not visible.ndim
        if self._staging.before or self._staging.after or unwraps:
            outcome = (lambda: visible[()]) if unwraps else (lambda: result)  # type: ignore[index]
            before, after = self._staging.hooks(outcome, style.persistent)
        else:
            before = after = None
        repeats = (
            self._as_given
            and row_bytes > 0
            and not (self._staging.before or self._staging.after)
            and (operator is None or operator.elementwise)
            and (shift is None or name != "alltoallv")
        )
        return Call(plan, given, result, before, after, repeats)

    def of_blocks(self, inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> Call:
        """A call that moves bytes between separate contiguous arrays, one for each block."""
        size_class = -1
        if (lead := lead_side(self.name, self.setting)) >= 0:
            blocks = (inputs, outputs)[lead]
            size_class = (sum(block.nbytes for block in blocks) // len(blocks)).bit_length()
        plan = plan_for(self._style.group, self._kind(None, size_class=size_class))
        return Call(plan, (inputs, None, None, outputs, None, None))

    def precheck(
        self, x: object, out: object, table: Table, how: Algorithm | str | None
    ) -> _Operand:
        """Check all that can be checked while the sizes to receive are unknown."""
        source = self._input(x, table)
        self.precheck_output(out, how, source)
        return source

    def precheck_output(
        self, out: object, how: Algorithm | str | None, source: _Operand | None = None
    ) -> None:
        if out is not None and self.sides[1].held:
            _check_alike(as_output(out), source)
        if how is not None:
            plan_for(self._style.group, self._kind(how))

    def _input(self, x: object, table: Table) -> _Operand:
        array, side = self._flattened(as_input(x)), self.sides[0]
        rows = rows_of(array)
        if not side.stride:
            if rows % side.blocks:
                raise ValueError(
                    f"{self.name} cuts x into {side.blocks} equal blocks along axis 0, "
                    f"but x has {rows} row{'s' * (rows != 1)}"
                )
            return _Operand(array, side, None)
        blocks = self._cut(table, side, "")
        if blocks.packed and blocks.end != rows:
            raise ValueError(f"counts add up to {blocks.end}, but x has {rows} rows")
        if blocks.end > rows:
            raise ValueError(f"counts and displs reach row {blocks.end}, but x has {rows} rows")
        return _Operand(array, side, blocks)

    def _output(self, x: object, out: object, source: _Operand | None, table: Table) -> _Operand:
        name, side = self.name, self.sides[1]
        if self._definition.one_buffer:
            return self._buffer(x)
        blocks = self._cut(table, side, "recv_" * (name == "alltoallv")) if side.stride else None
        if blocks and not blocks.packed:
            blocks.check_apart("recv_displs" if name == "alltoallv" else "displs")
        if blocks and source and not self.setting.first_group:
            self._check_own_block(source, blocks)
        rows = blocks.end if blocks else self._even_rows(source, fixed=out is None)
        if out is None:
            if source is None or rows is None:
                raise ValueError(f"{name} needs `out` on this rank, to know what it will receive")
            like = source.array
            shape = like.shape if name in KEEP_SHAPE else (rows, *like.shape[1:])
            allocate = np.zeros if blocks and not blocks.packed else np.empty
            return _Operand(allocate(shape, like.dtype), side, blocks)

        array = self._flattened(as_output(out))
        _check_alike(array, source)
        if rows is None:
            rows = rows_of(array) - rows_of(array) % side.blocks
        fits = rows_of(array) >= rows if blocks else rows_of(array) == rows
        if not fits:
            needed = (rows, *array.shape[1:])
            raise ValueError(f"out has the shape {array.shape}, but {name} gives {needed}")
        return _Operand(array, side, blocks)

    def _buffer(self, x: object) -> _Operand:
        """The one array of a bcast, which the root only reads."""
        is_root = self.setting.root == self._style.group.index
        if view_of(x, "x") is None:
            array = np.array(as_input(x))
            self._as_given = False
            if is_root:
                array = self._staging.copy_in(array, x)
        else:
            array = as_input(x) if is_root else as_output(x, "x")
        return _Operand(self._flattened(array), self.sides[1], None)

    def _even_rows(self, source: _Operand | None, fixed: bool) -> int | None:
        """The rows of an output with equal blocks, or None if only `out` can tell."""
        if source is None:
            return None
        rows, blocks = rows_of(source.array), self.sides[1].blocks
        if not self.setting.first_group:
            share = source.cut.counts[self._style.group.rank] if source.cut else None
            return rows // source.side.blocks * blocks if share is None else share
        if self.name in KEEP_SHAPE:
            return rows
        if not fixed:  # the two directions may differ
            return None
        if self.name == "reduce_scatter":
            return rows // len(self._style.group.local)
        return rows // source.side.blocks * blocks

    def _check_own_block(self, source: _Operand, blocks: Cut) -> None:
        rank = self._style.group.rank
        sent = source.cut.counts[rank] if source.cut else rows_of(source.array)
        if sent != blocks.counts[rank]:
            table = "recv_counts" if source.cut else "counts"
            raise ValueError(
                f"{table}[{rank}] is {blocks.counts[rank]}, but this rank sends itself {sent} rows"
            )

    def _cut(self, table: Table, side: Side, prefix: str) -> Cut:
        counts, displs = table
        if counts is None:
            raise ValueError(f"{self.name} needs `{prefix}counts` on this rank")
        return cut(counts, displs, side.blocks, (f"{prefix}counts", f"{prefix}displs"))

    def _flattened(self, array: Array) -> Array:
        if not self._style.flat:
            return array
        if not array.flags.c_contiguous:
            raise ValueError("the array is not contiguous")
        return array.reshape(-1) if self._definition.reduces else bytes_of(array)

    def _whole_row(self, operator: Operator, array: Array) -> tuple[int, ...]:
        """The shape of what an operator takes as one item. For matmul, a lone matrix is one."""
        lone = operator.function is np.matmul and array.ndim == 2 and self.name in KEEP_SHAPE
        return array.shape if lone else array.shape[1:]

    def _stage(
        self, x: object, source: _Operand | None, target: _Operand | None, row_bytes: int
    ) -> tuple[_Operand | None, _Operand | None, int | None]:
        """The operands as the engine can take them, and their in-place form if they have one."""
        staging, shift = self._staging, None
        if source and self._style.persistent and isinstance(x, list | tuple):
            source = source._replace(array=staging.copy_in(source.array, x))
        elif source and not staging.suits(source.array):
            source = source._replace(array=staging.copy_in(source.array))
        if target and not staging.suits(target.array):
            if self._definition.one_buffer and self.setting.root == self._style.group.index:
                target = target._replace(array=staging.copy_in(target.array))
            else:
                target = target._replace(array=staging.copy_out(target.array, target.cut))
        if source and target and np.may_share_memory(source.array, target.array):
            shift = self._shift(source.blocks(row_bytes), target.blocks(row_bytes))
            if shift is None and target.array.nbytes < source.array.nbytes:
                target = target._replace(array=staging.copy_out(target.array, target.cut))
            elif shift is None:
                source = source._replace(array=staging.copy_in(source.array))
        return source, target, shift

    def _shift(self, inputs: list[tuple[int, int]], outputs: list[tuple[int, int]]) -> int | None:
        if self.setting.first_group:
            return None
        for shift in self._definition.shifts(self.setting, self._style.group.index):
            pairs = zip(inputs[max(-shift, 0) :], outputs[max(shift, 0) :], strict=False)
            if all(a == b or a[1] == b[1] == 0 for a, b in pairs):
                return shift
        return None

    def _divide_after(self, total: Array) -> None:
        count = len(self._definition.delivers(self.setting, self._style.group.index, 0)[0])
        self._staging.after.insert(0, lambda: np.divide(total, count, out=total, casting="unsafe"))

    def _kind(
        self,
        algorithm: Algorithm | str | None,
        dtype: np.dtype[Any] | None = None,
        row_shape: tuple[int, ...] = (),
        op: Operator | None = None,
        shift: int | None = None,
        size_class: int = -1,
    ) -> Kind:
        style = self._style
        label = style.label or self.name
        return Kind(
            self.name,
            label,
            self.setting,
            style.persistent,
            dtype,
            row_shape,
            op,
            algorithm,
            shift,
            size_class,
        )


def _check_alike(out: Array, source: _Operand | None) -> None:
    if source is None:
        return
    x = source.array
    if out.dtype != x.dtype:
        raise TypeError(f"out has the dtype {out.dtype}, but x has {x.dtype}")
    if out.shape[1:] != x.shape[1:]:
        raise ValueError(
            f"out has the shape {out.shape} and x has {x.shape}, but only axis 0 may differ"
        )
