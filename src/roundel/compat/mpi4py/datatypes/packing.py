"""`Datatype.Pack` and `Unpack`, in this machine's form or in "external32"."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....engine.native import Buffer
from ....runtime.arrays import Array
from ..base.constants import ERR_ARG, ERR_UNSUPPORTED_DATAREP
from ..base.errors import error
from ..base.handles import text
from .memory import memory_of
from .typemaps import TypeImpl


def pack(kind: TypeImpl, inbuf: Any, outbuf: Any, position: int, datarep: str = "") -> int:
    packed = _elements(kind, inbuf, writable=False)[0].packed()
    if datarep and len(packed):
        packed = _converted(packed, *records(kind, datarep))
    _room(memory_of(outbuf, True)[0], position, len(packed))[:] = packed
    return position + len(packed)


def unpack(kind: TypeImpl, inbuf: Any, position: int, outbuf: Any, datarep: str = "") -> int:
    buffer, count = _elements(kind, outbuf, writable=True)
    nbytes = count * (records(kind, datarep)[1].itemsize if datarep else kind.typemap.size)
    packed = _room(memory_of(inbuf, False)[0], position, nbytes)
    buffer.unpack(
        _converted(packed, *records(kind, datarep)[::-1]) if datarep and nbytes else packed
    )
    return position + nbytes


def records(kind: TypeImpl, datarep: str) -> tuple[np.dtype[Any], np.dtype[Any]]:
    """One packed element here, and in the external form."""
    if text(datarep) != "external32":
        raise error(ERR_UNSUPPORTED_DATAREP, f"{datarep!r} is not 'external32'")
    basics = list(kind.basics())
    here = [("", basic.item, (count,)) for basic, count in basics]
    there = [("", basic.external or basic.item, (count,)) for basic, count in basics]
    return np.dtype(here), np.dtype(there).newbyteorder(">")


def _converted(packed: Array, source: np.dtype[Any], target: np.dtype[Any]) -> Array:
    return packed.view(source).astype(target).view(np.uint8)


def _elements(kind: TypeImpl, source: Any, *, writable: bool) -> tuple[Buffer, int]:
    memory, extent = memory_of(source, writable)[0], kind.typemap.extent
    count = len(memory) // extent if extent > 0 else 0
    return kind.buffer(memory, 0, count), count


def _room(memory: Array, position: int, nbytes: int) -> Array:
    if not 0 <= position <= len(memory) - nbytes:
        cause = f"a buffer of {len(memory)} bytes lacks {nbytes} from position {position} on"
        raise error(ERR_ARG, cause)
    return memory[position : position + nbytes]
