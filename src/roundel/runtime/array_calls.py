"""Describe a collective on arrays, as Roundel's own interface takes them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from ..engine.native import in_plain_float_mode
from .arrays import Array, native
from .calls import Arguments, Call, Gives, Mode
from .operands import NO_TABLE, Operand, ShapeRule, Table
from .operators import OpLike, resolve
from .part import KEEP_SHAPE
from .plans import Choice, check_algorithm

Step = Callable[[Any], object]


class ArrayCall(ShapeRule):
    """`x` and `out` are ignored on a rank that has no such side."""

    def call(
        self,
        x: object,
        out: object,
        algorithm: Choice,
        op: OpLike | None = None,
        sent: Table = NO_TABLE,
        received: Table = NO_TABLE,
    ) -> Call:
        source = self.input(x, sent) if self.source else None
        target = self.output(x, out, source, received) if self.target else None
        sample = source or target
        if sample is None:
            exchange = self.exchange(algorithm=algorithm, described=self.is_scatter)
            return Call(exchange, Arguments(), self.mode, repeats=self.repeats)

        dtype, row_shape = sample.array.dtype, self.row_shape(sample.array)
        operator = resolve(op, dtype) if self.definition.reduces else None
        if operator and operator.function is np.matmul:
            row_shape = self._matrices(sample.array)
        turns = operator and not operator.elementwise and self.axes[0]
        if operator and turns:
            operator = operator._replace(function=partial(_turned, operator.function, self.axes[0]))
        exchange = self.exchange(dtype, row_shape, operator, algorithm, described=self.is_scatter)
        gives = Gives.TARGET if target else Gives.NOTHING
        if target and out is None and not target.array.ndim:
            gives = Gives.SCALAR

        before: list[Callable[[], object]] = []
        after: list[Step] = []
        if operator and dtype != native(dtype):
            _swap_bytes(source, target, before, after)
        if source and target and turns:  # a function takes whole rows, so they travel row by row
            exchange = exchange._replace(source=self.source, target=self.target)
            after.insert(0, partial(_instead, target.array))
            for operand in source, target:
                operand.array = np.moveaxis(operand.array, self.axes[0], 0)
        if target and out is not None and type(out) is not np.ndarray:
            after.append(lambda _: out)
        repeats = self.repeats and not (before or after) and (not operator or operator.elementwise)
        # The engine compares lengths in bytes, which tell nothing of empty rows.
        repeats &= dtype.itemsize > 0 and all(row_shape)
        if operator and operator.mean and target:
            after.insert(
                0, _divider(dtype, self.definition.delivers(self.setting, self.group.index, 0)[0])
            )
        if before and self.mode is not Mode.PERSISTENT:
            _run(before)
        arguments = Arguments(*_given(source), *_given(target))
        steps = partial(_run, before) if before else None
        return Call(exchange, arguments, self.mode, gives, repeats, None, steps, tuple(after))

    def call_unsized(
        self,
        x: object,
        out: object,
        sent: Table,
        algorithm: Choice,
        ask_counts: Callable[[Array], Array] | None = None,
    ) -> Call:
        """A call that learns the rows from each rank: from `ask_counts`, or from its messages."""
        source = self.input(x, sent)
        array = self.precheck(source, out, algorithm)
        form = source.array.dtype, self.row_shape(source.array)
        if ask_counts:
            exchange = self.exchange(*form, None, algorithm)._replace(ask_counts=ask_counts)
        else:  # with a root, the other ranks don't know of it, and needn't
            exchange = self.exchange(*form, is_open=not self.definition.rooted)
            exchange = exchange._replace(shifts=(), twins=None, open=True)
        after = () if array is out else (lambda _: out,)
        arguments, repeats = Arguments(*_given(source), array), self.repeats and not after
        return Call(exchange, arguments, self.mode, Gives.TARGET, repeats, after=after)

    def precheck(self, source: Operand | None, out: object, algorithm: Choice) -> Array | None:
        """Check what can be checked while the sizes to receive are unknown. Gives `out`'s array."""
        array = self.as_output(out) if out is not None and self.target else None
        if array is not None and source:
            self.check_alike(array, source)
        if algorithm is not None:
            check_algorithm(self.name, self.setting, algorithm, True)
        return array

    @property
    def is_scatter(self) -> bool:
        return self.name in ("scatter", "scatterv")

    def _matrices(self, array: Array) -> tuple[int, ...]:
        """The shape of what `np.matmul` takes as one item: a row, or else a lone matrix."""
        lone = array.ndim == 2 and self.name in KEEP_SHAPE
        shape = array.shape if lone else self.row_shape(array)
        if len(shape) < 2 + self.axes[0] or shape[-1] != shape[-2]:
            raise ValueError(
                f"op=matmul needs rows that are square matrices, but x has the shape {array.shape}"
            )
        return shape


def _given(operand: Operand | None) -> tuple[Any, Any, Any]:
    if operand is None:
        return None, None, None
    cut = operand.cut
    return (operand.array, cut.counts, cut.displs) if cut else (operand.array, None, None)


def _swap_bytes(
    source: Operand | None,
    target: Operand | None,
    before: list[Callable[[], object]],
    after: list[Step],
) -> None:
    """NumPy's loops take only this machine's byte order, so they work on copies."""
    if source:
        copy = np.empty(source.array.shape, native(source.array.dtype))
        before.append(partial(np.copyto, copy, source.array))
        source.array = copy
    if target:
        after.append(partial(_copy_into, target.array))
        target.array = np.empty(target.array.shape, native(target.array.dtype))


def _turned(function: Callable[[Any, Any], Any], axis: int, a: Array, b: Array) -> Array:
    """Apply an operator to rows that lie along `axis` again, as they do in the caller's array."""
    result = np.asarray(function(np.moveaxis(a, 0, axis), np.moveaxis(b, 0, axis)))
    return np.moveaxis(result, axis, 0) if result.ndim == a.ndim else result


def _instead(array: Array, result: object) -> Array:
    return array


def _copy_into(array: Array, result: Array) -> Array:
    array[...] = result
    return array


def _divider(dtype: np.dtype[Any], operands: Any) -> Step:
    count = len(operands)
    if dtype.kind in "fc":
        return partial(in_plain_float_mode, methodcaller("__itruediv__", np.array(count, dtype)))
    return partial(
        in_plain_float_mode, lambda total: np.divide(total, count, total, casting="unsafe")
    )


def _run(steps: list[Callable[[], object]]) -> None:
    for step in steps:
        step()
