"""Find what a buffer specification says about its items, to warn of ranks that differ in it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....runtime import remarks
from ....runtime.warning import warn
from .named import BYTE, PACKED
from .specs import Block, Spec, fields_of, kind_of
from .typemaps import TypeImpl

_RAW = BYTE._impl, PACKED._impl


def remark_on(spec: Spec) -> int:
    """The array's dtype, or for an array of bytes the datatype's. A derived type says nothing."""
    array, datatype = _parts(spec)
    dtype = array.dtype if type(array) is np.ndarray else None
    if datatype is None:
        return remarks.of(dtype, array)
    kind: TypeImpl = kind_of(datatype, "")
    if not kind.predefined or kind in _RAW:
        return 0
    return remarks.of(dtype, array) or remarks.of(kind.item)


def is_misread(spec: Spec, block: Block) -> bool:
    """Warn if a reduction would take an array's items for another kind of number."""
    array = _parts(spec)[0]
    if type(array) is not np.ndarray or block.kind.root in _RAW:
        return False
    item = block.kind.item
    own, taken = remarks.of(array.dtype), remarks.of(item)
    is_narrow = own and item is not None and item.itemsize == 1 and item.kind != "V"
    if not (is_narrow or remarks.clash(own, taken)):
        return False
    warn(
        f"the array holds {array.dtype}, but its datatype, {block.kind.root.name or 'a struct'}, "
        f"makes the reduction read it as {item}. The result comes out garbage."
    )
    return True


def _parts(spec: Spec) -> tuple[Any, Any]:
    if not isinstance(spec, list | tuple):
        return spec, None
    array, _, _, datatype = fields_of(spec, ())
    return array, datatype
