"""`Datatype.Pack` and `Unpack`, in this machine's form or in "external32"."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....runtime.arrays import Array
from ..base.constants import ERR_ARG, ERR_UNSUPPORTED_DATAREP
from ..base.errors import error
from ..base.handles import text
from . import named
from .datatype import Datatype
from .memory import memory_of
from .specs import Block
from .typemaps import TypeMap

# The types whose external length is not their length here.
_NARROWED = {"i4": named.LONG, "u4": named.UNSIGNED_LONG, "u2": named.WCHAR}


def pack(datatype: Datatype, inbuf: Any, outbuf: Any, position: int, datarep: str = "") -> int:
    packed = _elements(datatype, inbuf, writable=False).buffer.packed()
    if datarep and len(packed):
        packed = _converted(packed, *records(datatype, datarep))
    _room(memory_of(outbuf, True)[0], position, len(packed))[:] = packed
    return position + len(packed)


def unpack(datatype: Datatype, inbuf: Any, position: int, outbuf: Any, datarep: str = "") -> int:
    block = _elements(datatype, outbuf, writable=True)
    nbytes = datatype.Pack_external_size(datarep, block.count) if datarep else block.nbytes
    packed = _room(memory_of(inbuf, False)[0], position, nbytes)
    block.buffer.unpack(
        _converted(packed, *records(datatype, datarep)[::-1]) if datarep and nbytes else packed
    )
    return position + nbytes


def records(datatype: Datatype, datarep: str) -> tuple[np.dtype[Any], np.dtype[Any]]:
    """One packed element here, and in the external form."""
    if text(datarep) != "external32":
        raise error(ERR_UNSUPPORTED_DATAREP, f"{datarep!r} is not 'external32'")
    basics = list(datatype._impl.typemap.basics())
    here = [("", basic.item, (count,)) for basic, count in basics]
    return np.dtype(here), np.dtype([("", _external(basic), (count,)) for basic, count in basics])


def _external(basic: TypeMap) -> np.dtype[Any]:
    codes = [code for code, narrow in _NARROWED.items() if narrow._impl.typemap.runs is basic.runs]
    return np.dtype(codes[0] if codes else basic.item).newbyteorder(">")


def _converted(packed: Array, source: np.dtype[Any], target: np.dtype[Any]) -> Array:
    return packed.view(source).astype(target).view(np.uint8)


def _elements(datatype: Datatype, source: Any, *, writable: bool) -> Block:
    memory, extent = memory_of(source, writable)[0], datatype.extent
    return Block(memory, 0, len(memory) // extent if extent > 0 else 0, datatype._impl)


def _room(memory: Array, position: int, nbytes: int) -> Array:
    if not 0 <= position <= len(memory) - nbytes:
        cause = f"a buffer of {len(memory)} bytes lacks {nbytes} from position {position} on"
        raise error(ERR_ARG, cause)
    return memory[position : position + nbytes]
