"""Shapes, seen along one of their axes. An array with no axes counts as one row."""

from __future__ import annotations

import operator
from typing import SupportsIndex

from numpy.exceptions import AxisError

Shape = tuple[int, ...]


def whole_number(value: SupportsIndex, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}") from None


def counted_from_start(axis: int, count: int, name: str, whose: str) -> int:
    """`axis` among the `count` axes that `whose` has."""
    if not -max(count, 1) <= axis < max(count, 1):
        raise AxisError(f"{name} is {axis}, but {whose} has {count} ax{'ie'[count != 1]}s")
    return axis % max(count, 1)


def rows_along(shape: Shape, axis: int) -> int:
    return shape[axis] if axis < len(shape) else 1


def row_shape_along(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], *shape[axis + 1 :])


def with_rows(shape: Shape, axis: int, rows: int) -> Shape:
    return (*shape[:axis], rows, *shape[axis + 1 :])
