"""Describe a collective call for the engine: its plan, its arrays and the copies around it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ..engine.native import Plan, address_of, use_types
from .arrays import Array, view_of
from .group import Root
from .operands import NO_TABLE, Operand, ShapeRule, Style, Table, check_alike
from .operators import Operator, OpLike, resolve
from .plans import KEEP_SHAPE, Choice, Kind, lead_side, plan_for
from .requests import PersistentRequest, Request
from .staging import Staging

__all__ = ["Call", "Choice", "Description", "Style"]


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

_ABSENT = (None, None, None)


class Description(ShapeRule):
    """Works out the calls of one collective with one root. It keeps no caller's array.

    `x` and `out` are ignored on a rank that has no such side.
    """

    def __init__(self, style: Style, collective: str, root: Root = 0) -> None:
        super().__init__(style, collective, root)
        self._lead = lead_side(collective, self.setting)
        self._fixed = collective, style.label or collective, self.setting, style.persistent
        # A repeat knows the root by its identity, so it must be of a type that can't change.
        self._may_repeat = not self.inter and isinstance(root, int | np.integer)
        self.checked: tuple[object, Array] = None, np.empty(0)
        """For sizes.py: how the last good arguments looked, and what it sends for them."""

    def call(
        self,
        x: object,
        out: object,
        algorithm: Choice,
        op: OpLike | None = None,
        sent: Table = NO_TABLE,
        received: Table = NO_TABLE,
    ) -> Call:
        source = self.input(x, sent) if self.sends else None
        target = self.output(x, out, source, received) if self.receives else None
        sample = source or target
        if sample is None:
            return Call(self._plan(algorithm), _ABSENT * 2, repeats=self._may_repeat)

        dtype, row_shape = sample.array.dtype, sample.array.shape[1:]
        operator = resolve(op, dtype) if self.definition.reduces else None
        if operator and operator.function is np.matmul:
            row_shape = self._matrices(sample.array)
        row_bytes = dtype.itemsize * math.prod(row_shape)
        result = None if target is None else target.array if out is None else out
        unwraps = out is None and target is not None and not target.array.ndim

        staging = Staging(self.definition.reduces, self.style.persistent)
        shift = self._stage(staging, source, target, row_bytes)
        if operator and operator.mean and target:
            staging.after.insert(0, partial(_divide, target.array, self._operand_count))
        plan = self._plan(
            algorithm,
            None if self.style.flat and not operator else dtype,
            row_shape,
            operator,
            shift,
            self._size_class(source, target, row_bytes),
        )
        repeats = (
            self._may_repeat
            and row_bytes > 0
            and not staging.used
            and (operator is None or operator.elementwise)
            and self._is_plain(x, out)
        )
        before, after = staging.hooks(result, unwraps)
        return Call(plan, _given(source) + _given(target), result, before, after, repeats)

    def of_blocks(self, inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> Call:
        """A call that moves bytes between separate contiguous arrays, one for each block."""
        size_class = -1
        if self._lead >= 0:
            blocks = (inputs, outputs)[self._lead]
            size_class = (sum(block.nbytes for block in blocks) // len(blocks)).bit_length()
        plan = self._plan(None, size_class=size_class)
        return Call(plan, (inputs, None, None, outputs, None, None))

    def precheck(self, source: Operand | None, out: object, algorithm: Choice) -> None:
        """Check what can be checked while the sizes to receive are unknown."""
        if out is not None and self.receives:
            array = self._as_output(out)
            if source:
                check_alike(array, source.array)
        if algorithm is not None:
            self._plan(algorithm)

    def _plan(
        self,
        algorithm: Choice,
        dtype: np.dtype[Any] | None = None,
        row_shape: tuple[int, ...] = (),
        op: Operator | None = None,
        shift: int | None = None,
        size_class: int = -1,
    ) -> Plan:
        kind = Kind(*self._fixed, dtype, row_shape, op, algorithm, shift, size_class)
        return plan_for(self.style.group, kind)

    def _size_class(self, source: Operand | None, target: Operand | None, row_bytes: int) -> int:
        leader = (source, target, None)[self._lead]
        if leader is None:
            return -1
        total = sum(leader.cut.counts) * row_bytes if leader.cut else leader.array.nbytes
        return (total // leader.blocks).bit_length()

    def _is_plain(self, x: object, out: object) -> bool:
        """Whether a repeat would make the same result of these arguments."""
        if self.definition.one_buffer:  # to a repeat, a number is a read-only 0-d array
            array = view_of(x, "x")
            return array is not None and (array.ndim > 0 or array.flags.writeable)
        return out is not None or not (self.style.flat and self.receives)

    def _matrices(self, array: Array) -> tuple[int, ...]:
        """The shape of what `np.matmul` takes as one item: a row, or else a lone matrix."""
        shape = array.shape if array.ndim == 2 and self.name in KEEP_SHAPE else array.shape[1:]
        if len(shape) < 2 or shape[-1] != shape[-2]:
            raise ValueError(
                f"op=matmul needs rows that are square matrices, but x has the shape {array.shape}"
            )
        return shape

    def _stage(
        self, staging: Staging, source: Operand | None, target: Operand | None, row_bytes: int
    ) -> int | None:
        """Make the operands fit for the engine, and return their in-place form if they have one."""
        if source:
            staging.read(source)
        if target and self.definition.one_buffer and self.is_root:
            staging.read(target)
        elif target:
            staging.write(target)
        if not (source and target and np.may_share_memory(source.array, target.array)):
            return None
        shift = self._shift(_extents(source, row_bytes), _extents(target, row_bytes))
        if shift is None and target.array.nbytes < source.array.nbytes:
            target.array = staging.copy_out(target.array, target.cut)
        elif shift is None:
            source.array = staging.copy_in(source.array)
        return shift

    def _shift(self, inputs: list[tuple[int, int]], outputs: list[tuple[int, int]]) -> int | None:
        if self.inter:
            return None
        for shift in self.definition.shifts(self.setting, self.style.group.index):
            pairs = zip(inputs[max(-shift, 0) :], outputs[max(shift, 0) :], strict=False)
            if all(a == b or a[1] == b[1] == 0 for a, b in pairs):
                return shift
        return None

    @cached_property
    def _operand_count(self) -> int:
        return len(self.definition.delivers(self.setting, self.style.group.index, 0)[0])


def _divide(total: Array, count: int) -> None:
    np.divide(total, count, out=total, casting="unsafe")


def _given(operand: Operand | None) -> tuple[Any, Any, Any]:
    if operand is None:
        return _ABSENT
    cut = operand.cut
    return (operand.array, cut.counts, cut.displs) if cut else (operand.array, None, None)


def _extents(operand: Operand, row_bytes: int) -> list[tuple[int, int]]:
    """The address and the bytes of each block."""
    base = address_of(operand.array)
    if operand.cut:
        return [(base + start * row_bytes, n * row_bytes) for start, n in operand.cut.blocks()]
    each = operand.array.nbytes // operand.blocks
    return [(base + index * each, each) for index in range(operand.blocks)]
