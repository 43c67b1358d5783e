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
    if not isinstance(array, np.ndarray) or not (names := (dtype := array.dtype).names):
        return False
    fields = [(name, dtype[name]) for name in names]
    if sum(field.itemsize for _, field in fields) >= dtype.itemsize:
        return False
    if dtype.hasobject or not array.flags.writeable or isinstance(array, np.ma.MaskedArray):
        return False
    has_all = not isinstance(array.base, np.ndarray) or array.base.dtype.names in (None, names)
    return not (has_all and dtype.isalignedstruct and dtype == np.dtype(fields, align=True))
