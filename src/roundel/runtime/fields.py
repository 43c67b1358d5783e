"""Write only the fields of a view such as `particles[["x", "z"]]`.

The engine moves whole items, and this view's have the other fields in their gaps. So an output of
that kind is staged as an array on a device is.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .arrays import Array
from .devices import Form, Library


class _Fields(Library):
    """NumPy assigns records field by field."""

    def form(self, array: Any, name: str) -> Form:
        return Form(array.shape, array.dtype)

    def can_make(self, like: Any) -> bool:
        return True

    def download(self, array: Any, host: Array) -> None:
        host[...] = array

    def upload(self, host: Array, array: Any, stream: Any) -> None:
        array[...] = host


FIELDS = _Fields()


def may_hide_others(array: object) -> bool:
    """Whether it is a valid output, with gaps that are not known to be only padding."""
    if not isinstance(array, np.ndarray) or not (dtype := array.dtype).names:
        return False
    if sum(dtype[name].itemsize for name in dtype.names) >= dtype.itemsize:
        return False
    is_valid = array.flags.writeable and not dtype.hasobject
    return is_valid and _borrows_items(array) and not isinstance(array, np.ma.MaskedArray)


def _borrows_items(array: Array) -> bool:
    """Whether its memory was made for another dtype. engine/binding/buffer.h asks the same."""
    owner = array.base if isinstance(array.base, np.ndarray) else array
    return owner.base is not None or owner.dtype is not array.dtype
