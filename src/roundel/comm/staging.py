"""Give the engine contiguous, aligned arrays in native byte order, whatever the caller has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .arrays import Array, Cut


class Staging:
    """The copies to make before each run of an operation, and after it."""

    def __init__(self, reduces: bool) -> None:
        self._reduces = reduces
        self.before: list[Callable[[], object]] = []
        self.after: list[Callable[[], object]] = []

    def suits(self, array: Array) -> bool:
        flags = array.flags
        return flags.c_contiguous and (
            not self._reduces or (flags.aligned and array.dtype.isnative)
        )

    def copy_in(self, array: Array, source: object = None) -> Array:
        """A copy of `array`, taken afresh from it, or from `source`, before each run."""
        copy = self._like(array)
        origin = array if source is None else source
        self.before.append(lambda: _refill(copy, origin))
        return copy

    def copy_out(self, array: Array, cut: Cut | None) -> Array:
        """A stand-in for `array`. Only the rows that are received go back into that."""
        copy = self._like(array)
        parts: list[Any] = [...] if cut is None else [slice(a, a + n) for a, n in cut.blocks() if n]

        def write_back() -> None:
            for part in parts if array.ndim else [...] * len(parts):
                array[part] = copy[part]

        self.after.append(write_back)
        return copy

    def hooks(
        self, result: Callable[[], object], persistent: bool
    ) -> tuple[Callable[[], None] | None, Callable[[object], object]]:
        """The engine's `before` and `after`. A call that runs only once is staged right now."""
        before, after = self.before, self.after

        def stage() -> None:
            for step in before:
                step()

        def unstage(_: object) -> object:
            for step in after:
                step()
            return result()

        if not persistent:
            stage()
        return stage if persistent and before else None, unstage

    def _like(self, array: Array) -> Array:
        return np.empty(
            array.shape, array.dtype.newbyteorder("=") if self._reduces else array.dtype
        )


def _refill(copy: Array, source: Any) -> None:
    array = np.asarray(source)
    if array.shape != copy.shape:
        raise ValueError(
            f"x had the shape {copy.shape} when the request was made, not {array.shape}"
        )
    np.copyto(copy, array)
