"""Spot the buffer specifications that `comm` can take as they are. It checks them itself."""

from __future__ import annotations

from operator import index
from typing import Any

from numpy import ndarray

from ....engine._packing import view_of_numbers
from ....runtime.arrays import Array
from .datatype import Datatype
from .specs import Spec, fields_of

_LISTS = (list, tuple)
_NO_TABLE = (None, None, None)


def bare(spec: Spec, blocks: int = 1) -> Array | None:
    """The array, if the specification says nothing that the array doesn't say itself."""
    if type(spec) is ndarray:
        return spec
    if type(spec) not in _LISTS or not 2 <= len(spec) <= 3:
        return None
    array = spec[0]
    if type(array) is not ndarray or not _is_type_of(array, spec[-1]):
        return None
    whole = len(spec) == 2 or (type(spec[1]) is int and spec[1] * blocks == array.size)
    return array if whole else None


def bare_table(spec: Spec) -> tuple[Any, Any, Any]:
    """The memory, counts and displacements of a `v` form over an array, in bytes, or three None."""
    if type(spec) not in _LISTS:
        return _NO_TABLE
    array, counts, displs, datatype = fields_of(spec, tuple)
    memory = view_of_numbers(array)
    if memory is None or not (datatype is None or _is_type_of(array, datatype)):
        return _NO_TABLE
    size = array.itemsize
    try:
        return memory, _scaled(counts, size), None if displs is None else _scaled(displs, size)
    except TypeError:  # one number for all blocks, or none
        return _NO_TABLE


def _is_type_of(array: Array, datatype: object) -> bool:
    if type(datatype) is not Datatype or datatype._impl is Datatype._null:
        return False
    return datatype._impl.dtype is array.dtype


def _scaled(table: Any, size: int) -> list[int]:
    return [index(entry) * size for entry in (table.tolist() if type(table) is ndarray else table)]
