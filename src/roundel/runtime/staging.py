"""Give the engine contiguous, aligned arrays in native byte order, whatever the caller has."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .arrays import Array, Cut, native
from .operands import Operand

Step = Callable[[], object]


class Staging:
    """The copies to make before each run of an operation, and after it."""

    def __init__(self, reduces: bool, persistent: bool = False) -> None:
        self._reduces = reduces
        self._persistent = persistent
        self._copied = False
        self._before: list[Step] = []
        self.after: list[Step] = []

    @property
    def used(self) -> bool:
        return self._copied or bool(self._before or self.after)

    def read(self, operand: Operand) -> None:
        """Prepare an operand that the engine reads."""
        if operand.origin is not None and self._persistent:
            self._before.append(partial(_refill, operand.array, operand.origin))
        if not self._suits(operand.array):
            operand.array = self.copy_in(operand.array)

    def write(self, operand: Operand) -> None:
        """Prepare an operand that the engine writes."""
        if not self._suits(operand.array):
            operand.array = self.copy_out(operand.array, operand.cut)

    def copy_in(self, array: Array) -> Array:
        """A copy of `array`. For a persistent request it is taken afresh before each run."""
        self._copied = True
        copy = self._like(array)
        if self._persistent:
            self._before.append(partial(np.copyto, copy, array))
        else:
            copy[...] = array
        return copy

    def copy_out(self, array: Array, cut: Cut | None) -> Array:
        """A stand-in for `array`. Only the rows that are received go back into that."""
        copy = self._like(array)
        parts: list[Any] = [...]
        if cut:
            parts = [slice(a, a + n) if array.ndim else ... for a, n in cut.blocks() if n]

        def write_back() -> None:
            for part in parts:
                array[part] = copy[part]

        self.after.append(write_back)
        return copy

    def hooks(
        self, result: Any, unwraps: bool = False
    ) -> tuple[Step | None, Callable[[object], object] | None]:
        """The engine's `before` and `after`. With `unwraps`, a 0-d result becomes a scalar."""
        before = partial(_run, self._before) if self._before else None
        after = partial(_finish, self.after, result, unwraps) if self.after or unwraps else None
        return before, after

    def _suits(self, array: Array) -> bool:
        flags = array.flags
        return flags.c_contiguous and (
            not self._reduces or (flags.aligned and array.dtype == native(array.dtype))
        )

    def _like(self, array: Array) -> Array:
        return np.empty(array.shape, native(array.dtype) if self._reduces else array.dtype)


def _run(steps: list[Step]) -> None:
    for step in steps:
        step()


def _finish(steps: list[Step], result: Any, unwraps: bool, _: object) -> object:
    _run(steps)
    # A record's scalar is a view, and a persistent request would overwrite it in its next run.
    return result.copy()[()] if unwraps else result


def _refill(copy: Array, origin: object) -> None:
    array = np.asarray(origin)
    if array.shape != copy.shape:
        raise ValueError(
            f"x had the shape {copy.shape} when the request was made, not {array.shape}"
        )
    if not np.can_cast(array.dtype, copy.dtype):
        raise TypeError(f"x held {copy.dtype} when the request was made, not {array.dtype}")
    copy[...] = array
