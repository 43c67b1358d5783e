"""Take what callers pass as arrays, and check counts against them."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import tensors
from .warning import warn

Array: TypeAlias = NDArray[Any]
Counts: TypeAlias = "Iterable[int] | Array"

_DLPACK_CPU = (1, 3)  # ordinary and pinned memory
_WITHOUT_MEMORY = (np.generic, int, float, complex, str, list, tuple)


def check_dtype(dtype: np.dtype[Any], name: str) -> None:
    if dtype.hasobject:
        raise TypeError(
            f"{name} holds Python objects (dtype {dtype}), which can't travel as an array. "
            "Use comm.objects for any value that can be pickled."
        )


@lru_cache(maxsize=256)
def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """`dtype` in this machine's byte order. `isnative` overlooks the subarrays of a record."""
    return dtype.newbyteorder("=")


@lru_cache(maxsize=256)
def dtype_name(dtype: np.dtype[Any]) -> str:
    """A text that equal dtypes share, however a record's was made."""
    if dtype.subdtype:
        return f"{dtype_name(dtype.base)}{list(dtype.shape)}"
    if dtype.names is None or dtype.fields is None:
        return str(dtype)
    fields, end = [], 0
    for name in dtype.names:
        field, offset = dtype.fields[name][:2]
        fields.append(f"{name}: {dtype_name(field)}" + f" at byte {offset}" * (offset != end))
        end = offset + field.itemsize
    return f"({', '.join(fields)}" + f"; {dtype.itemsize} bytes" * (end != dtype.itemsize) + ")"


def as_input(value: object, name: str = "x") -> Array:
    """`value` as an array, which shares its memory if it has any."""
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value
    array = view_of(value, name)
    if array is None:
        if value is None:
            raise TypeError(f"{name} must be an array, not None")
        array = _converted(value, name)
    return array


def as_output(value: object, name: str = "out", hint: str = "") -> Array:
    """An array over the memory of `value`. `hint` goes into the error if that has none."""
    if type(value) is np.ndarray and value.flags.carray and not value.dtype.hasobject:
        return value
    array = view_of(value, name)
    if array is None:
        if not hint and (isinstance(value, int | str) or callable(value)):
            hint = "an operator or a root goes by keyword, as op= or root="
        raise TypeError(
            f"{name} must be an array or a writable buffer, not {type(value).__name__}"
            + (f"; {hint}" if hint else "")
        )
    if not array.flags.writeable:
        is_dlpack = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        why = ", as NumPy before 2.2.5 takes every DLPack tensor to be"
        raise ValueError(f"{name} is read-only" + why * (is_dlpack and numpy_before("2.2.5")))
    if not array.flags.c_contiguous and array.size and 0 in _long_strides(array):
        raise ValueError(f"{name} is a broadcast view, whose items share memory")
    return array


def view_of(value: Any, name: str) -> Array | None:
    """An array over the memory of `value`, or None for a scalar, a list and their like."""
    array: Array
    if type(value) is np.ndarray:
        array = value
    elif isinstance(value, np.ndarray):
        if isinstance(value, np.ma.MaskedArray):
            raise _mask_error(name)
        array = np.asarray(value)
    elif value is None or isinstance(value, _WITHOUT_MEMORY):
        return None
    elif hasattr(value, "__dlpack__"):
        if (found := _from_dlpack(value, name)) is None:
            return None
        array = found
    elif hasattr(value, "__cuda_array_interface__"):
        raise _device_error(name)
    else:
        try:
            array = np.asarray(memoryview(value))
        except TypeError:
            return None
    check_dtype(array.dtype, name)
    return array


def is_on_host(value: Any) -> bool:
    """Whether an array with DLPack says so."""
    try:
        return value.__dlpack_device__()[0] in _DLPACK_CPU
    except (ValueError, BufferError):  # a device that DLPack has no name for, or several
        return False


def is_immutable(value: object) -> bool:
    """Whether its type has no way to change it, unlike an array that is merely read-only."""
    jax = sys.modules.get("jax")
    if jax and isinstance(value, jax.Array):  # its __setitem__ only raises
        return True
    view = None if hasattr(value, "__setitem__") else view_of(value, "x")
    return view is not None and not view.flags.writeable


class Cut(NamedTuple):
    """Where the blocks of an uneven side lie, in rows."""

    counts: list[int]
    displs: list[int]
    packed: bool
    end: int

    def blocks(self) -> Iterable[tuple[int, int]]:
        return zip(self.displs, self.counts, strict=True)

    def check_apart(self, name: str) -> None:
        used = sorted(block for block in self.blocks() if block[1])
        for (start, count), (next_start, _) in pairwise(used):
            if start + count > next_start:
                raise ValueError(f"{name} makes two received blocks overlap at row {next_start}")


def cut(counts: Counts, displs: Counts | None, ranks: int, names: tuple[str, str]) -> Cut:
    lengths = integers(counts, ranks, names[0])
    if displs is None:
        *starts, end = accumulate(lengths, initial=0)
        return Cut(lengths, starts, True, end)
    starts = integers(displs, ranks, names[1])
    ends = [start + length for start, length in zip(starts, lengths, strict=True) if length]
    return Cut(lengths, starts, False, max(ends, default=0))


def integers(values: Counts, ranks: int, name: str) -> list[int]:
    """One whole number, zero or more, for each rank."""
    try:
        items = values.tolist() if hasattr(values, "tolist") else values
        if isinstance(items, dict | set | frozenset):  # these would give keys, or no order
            raise TypeError
        numbers = [*map(operator.index, items)]
    except TypeError:
        raise TypeError(f"{name} must hold a whole number for each rank, not {values!r}") from None
    if len(numbers) != ranks:
        raise ValueError(f"{name} has {len(numbers)} entries, but needs {ranks}: one for each rank")
    if min(numbers) < 0:
        raise ValueError(f"{name} has the negative entry {min(numbers)}")
    return numbers


@cache
def numpy_before(version: str) -> bool:
    return np.lib.NumpyVersion(np.__version__) < version


def _long_strides(array: Array) -> list[int]:
    return [stride for stride, length in zip(array.strides, array.shape, strict=True) if length > 1]


def _mask_error(name: str) -> TypeError:
    return TypeError(f"{name} is a masked array; pass its data and its mask separately")


def _device_error(name: str) -> TypeError:
    return TypeError(
        f"{name} is in a device's memory, and its library offers no way to stage it for this call; "
        "copy it to the CPU first"
    )


def _from_dlpack(value: Any, name: str) -> Array | None:
    """None if its library can only convert it, as Arrow's booleans and JAX's bfloat16."""
    if tensors.is_tensor(value):
        tensor = tensors.on_host(value, name)
        if not tensor.is_cpu:
            raise _device_error(name)
        return tensors.as_array(tensor, name)
    if not is_on_host(value):
        raise _device_error(name)
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError) as error:
        if hasattr(value, "__array__"):
            return None
        raise TypeError(f"{name} can't be viewed as an array: {error}") from error


def _converted(value: object, name: str) -> Array:
    """Conversion must not lose a mask or a null in silence."""
    array = np.asanyarray(value)
    if masks := sys.modules.get("numpy.ma"):
        kinds = {type(array), *map(type, value if isinstance(value, list | tuple) else ())}
        if any(issubclass(kind, masks.MaskedArray) for kind in kinds):
            raise _mask_error(name)
    if array.dtype.kind in "fO" and (nulls := _nulls_in(value)):
        text = f"{name} has {nulls} null{'s' * (nulls != 1)}, which an array can't hold"
        if array.dtype.hasobject:
            raise TypeError(f"{text}; fill or drop them, or use comm.objects")
        warn(
            f"{text}. They travel as NaN and all values as {array.dtype}, which rounds large "
            "integers. Fill or drop the nulls first."
        )
    check_dtype(array.dtype, name)
    return np.asarray(array)


def _nulls_in(table: Any) -> int:
    """Of a column or a table of pandas, polars or Arrow. A NaN is no null."""
    library = type(table).__module__.partition(".")[0]
    if library == "pandas" and hasattr(table, "isna"):
        columns = [each for _, each in table.items()] if table.ndim == 2 else [table]
        return sum(int(c.isna().sum()) for c in columns if not isinstance(c.dtype, np.dtype))
    if library == "polars" and hasattr(table, "null_count"):
        return int(np.asarray(table.null_count()).sum())
    if library == "pyarrow":
        return sum(getattr(c, "null_count", 0) for c in getattr(table, "columns", [table]))
    return 0
