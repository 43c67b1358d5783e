"""Convert between NumPy's dtypes and MPI's datatypes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from roundel.compat.mpi4py.base.constants import ORDER_C
from roundel.compat.mpi4py.datatypes import named
from roundel.compat.mpi4py.datatypes.datatype import Datatype


def from_numpy_dtype(dtype: DTypeLike) -> Datatype:
    """A new datatype, which the caller commits and frees."""
    dtype = np.dtype(dtype)
    if dtype.hasobject:
        raise ValueError(f"the dtype {dtype} holds Python objects")
    if not dtype.isnative:
        raise ValueError(f"the dtype {dtype} is not in this machine's byte order")
    if dtype.fields:
        fields = [dtype.fields[name] for name in dtype.names or ()]
        members = [from_numpy_dtype(field[0]) for field in fields]
        record = Datatype.Create_struct([1] * len(fields), [field[1] for field in fields], members)
        return record.Create_resized(0, dtype.itemsize)
    if dtype.subdtype:
        item, shape = from_numpy_dtype(dtype.base), dtype.shape
        if len(shape) == 1:
            return item.Create_contiguous(shape[0])
        return item.Create_subarray(shape, shape, [0] * len(shape))
    if not dtype.itemsize and dtype.kind == "V":
        raise ValueError(f"the dtype {dtype} has no length")
    basic = named.BYTE if dtype.kind == "V" else Datatype.fromcode(dtype.char)
    count = dtype.itemsize // basic.size
    return basic.Dup() if count <= 1 else basic.Create_contiguous(count)


def to_numpy_dtype(datatype: Datatype) -> np.dtype[Any]:
    if not datatype:
        raise ValueError("DATATYPE_NULL has no dtype")
    if datatype._impl.dtype is not None:
        return datatype._impl.dtype
    if datatype.is_named:
        item = datatype._impl.item
        assert item is not None
        return np.dtype([("", item["value"]), ("", item["index"])], align=True)
    old, combiner, given = datatype.decode()
    if combiner == "STRUCT":
        members = zip(given["datatypes"], given["blocklengths"], strict=True)
        formats = [_repeated(to_numpy_dtype(member), count) for member, count in members]
        return _record(formats, given["displacements"], max(datatype.extent, datatype.true_ub))
    item = to_numpy_dtype(old)
    match combiner:
        case "DUP":
            return item
        case "CONTIGUOUS":
            return np.dtype((item, (given["count"],)))
        case "SUBARRAY" if given["subsizes"] == given["sizes"]:
            return np.dtype(
                (item, tuple(given["sizes"][:: 1 if given["order"] == ORDER_C else -1]))
            )
        case "RESIZED" if not given["lb"] and item.fields:
            formats, offsets = zip(*(field[:2] for field in item.fields.values()), strict=True)
            return _record(list(formats), list(offsets), given["extent"])
        case "RESIZED" if not given["lb"] and given["extent"] == item.itemsize:
            return item
        case "RESIZED" | "SUBARRAY" | "DARRAY":
            raise ValueError(f"no dtype is laid out like this {combiner.lower()} datatype")
    offsets = given.get("displacements")
    if offsets is None:
        offsets = [block * given["stride"] for block in range(given["count"])]
    counts = given.get("blocklengths") or [given.get("blocklength", 0)] * len(offsets)
    unit = 1 if combiner.startswith("H") else old.extent
    formats = [np.dtype((item, (count,))) for count in counts]
    return _record(formats, [offset * unit for offset in offsets], datatype.ub)


def _repeated(item: np.dtype[Any], count: int) -> np.dtype[Any]:
    return item if count == 1 else np.dtype((item, (count,)))


def _record(formats: Any, offsets: list[int], nbytes: int) -> np.dtype[Any]:
    """Aligned, if the offsets and the length allow it."""
    names = [f"f{number}" for number in range(len(formats))]
    fields: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": nbytes}
    try:
        made: np.dtype[Any] = np.dtype(fields, align=True)
    except ValueError:
        made = np.dtype(fields)
    return made
