"""The memory behind whatever a program passes as a buffer, as an array of bytes."""

from __future__ import annotations

import math
import operator
import os
import sys
from typing import Any

import numpy as np

from ....engine.native import (
    Exporter,
    address_of,
    point_at,
    read_dlpack,
    view,
    view_of_buffer,
    view_of_numbers,
)
from ....runtime import devices, tensors
from ....runtime.arrays import Array
from ....runtime.warning import warn

NOWHERE = np.empty(0, np.uint8)
"""The memory of None and of BOTTOM, whose address counts as 0."""
EXTRA = "ml_dtypes."
"""The start of the code of a type that NumPy itself lacks."""

_DLPACK_CPU = 1
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_NATIVE_ORDERS = "@=|" + ("<" if sys.byteorder == "little" else ">!")


class Marker(Exporter):
    """A constant that goes in place of a buffer."""

    _name: str

    def __new__(cls) -> Any:
        if "_only" not in vars(cls):
            cls._only = super().__new__(cls)
            point_at(cls._only, cls._value, 0, False)
        return cls._only

    _only: Marker
    _value: int

    def __int__(self) -> int:
        return self._value

    def __bool__(self) -> bool:
        return bool(self._value)

    def __hash__(self) -> int:
        return hash(self._value)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, int) and other == self._value)

    def __repr__(self) -> str:
        return self._name

    __reduce__ = __repr__


class BottomType(Marker):
    _name, _value = "BOTTOM", 0
    __index__ = Marker.__int__


class InPlaceType(Marker):
    _name, _value = "IN_PLACE", -1


class BufferAutomaticType(Marker):
    _name, _value = "BUFFER_AUTOMATIC", -2


BOTTOM: BottomType = BottomType()
IN_PLACE: InPlaceType = InPlaceType()
BUFFER_AUTOMATIC: BufferAutomaticType = BufferAutomaticType()


def address(memory: Array) -> int:
    return 0 if memory is NOWHERE else address_of(memory)


def memory_of(value: Any, writable: bool) -> tuple[Array, str]:
    """The bytes of a contiguous buffer, and the code of its items' type."""
    if type(value) is not np.ndarray and isinstance(value, np.ndarray) and np.ma.is_masked(value):
        warn("a buffer is a masked array. All its data travels, and its mask doesn't.")
    memory = view_of_numbers(value)
    if memory is not None:
        code = value.dtype.char
    elif value is None or value is BOTTOM:
        return NOWHERE, "B"
    else:
        memory, code = _of_other(value)
    if writable and not memory.flags.writeable:
        raise BufferError(f"this {type(value).__name__} is read-only, and can't receive")
    return memory, code


def native_code(code: str) -> str:
    """A type code without its byte order, which must be this machine's."""
    if code[:1] in _NATIVE_ORDERS:
        return code[1:]
    if code[:1] in "<>!#":
        raise BufferError(f"the buffer's format {code!r} is not in this machine's byte order")
    return code


def allocation_of(memory: Array) -> tuple[int, int] | None:
    """The addresses that the object under a view spans. None if it is only a raw address."""
    start = address(memory)
    span = start, start + len(memory)
    owner: Any = memory.base
    while owner is not None:
        is_mpi_buffer = isinstance(owner, Exporter) or hasattr(owner, "fromaddress")
        is_borrowed = not getattr(owner, "_b_needsfree_", True)  # by ctypes
        if is_borrowed or (is_mpi_buffer and getattr(owner, "obj", None) is None):
            return None
        if type(owner) is tuple and tensors.is_tensor(owner[-1]):  # as `_of_dlpack` keeps it
            storage = owner[-1].untyped_storage()
            return storage.data_ptr(), storage.data_ptr() + storage.nbytes()
        try:
            whole = memory_of(owner, False)[0]
            span = min(span[0], address(whole)), max(span[1], address(whole) + len(whole))
        except (TypeError, BufferError):  # a strided view, or a capsule
            pass
        owner = getattr(
            owner, "obj" if is_mpi_buffer or type(owner) is memoryview else "base", None
        )
    return None if memory is NOWHERE else span


def _of_other(value: Any) -> tuple[Array, str]:
    if isinstance(value, Marker):
        raise TypeError(f"MPI.{value} can't stand for this buffer")
    if isinstance(value, np.ndarray) and value.dtype.kind in "mM":
        return memory_of(value.view(value.dtype.byteorder + "i8"), False)
    if isinstance(value, np.ndarray) and value.dtype.isbuiltin == 2:  # as ml_dtypes makes them
        return memory_of(value.view(f"V{value.itemsize}"), False)[0], f"{EXTRA}{value.dtype}"
    if tensors.is_tensor(value):
        return _of_dlpack(tensors.on_host(value, "the buffer"))
    if devices.is_jax(value) and not devices.library_of(value):
        return memory_of(np.asarray(value), False)
    try:
        exported = memoryview(value)
    except TypeError:
        if hasattr(value, "__dlpack__") and hasattr(value, "__dlpack_device__"):
            return _of_dlpack(value)
        if hasattr(value, "__cuda_array_interface__"):
            return _of_cuda_interface(value)
        raise TypeError(
            f"expected an array or another buffer, not {type(value).__name__}. "
            "The lower-case methods, such as send and bcast, take any Python object."
        ) from None
    memory = view_of_buffer(exported)
    if memory is None:
        raise NotContiguous(f"this {type(value).__name__} is not contiguous; pass a copy")
    return memory, exported.format


class NotContiguous(BufferError, ValueError):
    """With mpi4py the exporter decides which of the two this is."""


def _of_dlpack(value: Any) -> tuple[Array, str]:
    device, _ = map(operator.index, value.__dlpack_device__())
    stream = {} if device == _DLPACK_CPU else {"stream": -1}
    try:
        capsule = value.__dlpack__(max_version=(1, 0), **stream)
    except TypeError:  # from before DLPack 1.0
        capsule = value.__dlpack__(**stream)
    found = read_dlpack(capsule)
    if found is None:
        raise BufferError("__dlpack__ returned no unused, well-formed DLPack capsule")
    start, readonly, (kind, bits, lanes), shape, strides = found
    item = (bits * lanes + 7) // 8
    nbytes = _contiguous_bytes(shape or (), strides and [n * item for n in strides], item)
    memory = view(start, nbytes, not readonly, (capsule, value))
    if device != _DLPACK_CPU:
        _check_reachable(memory)
    if (_DLPACK_KINDS.get(kind), lanes) == ("f", 2):  # `bits` is too narrow for the longest complex
        return memory, f"c{item}"
    known = kind in _DLPACK_KINDS and lanes == 1
    if known:
        return memory, f"{_DLPACK_KINDS[kind]}{item}"
    name = str(getattr(value, "dtype", "")).removeprefix("torch.")
    return memory, f"{EXTRA}{name}" if name.startswith(("bfloat16", "float8")) else "B"


def _of_cuda_interface(value: Any) -> tuple[Array, str]:
    """Managed and pinned memory is the CPU's too."""
    interface = value.__cuda_array_interface__
    (start, readonly), code = interface["data"], interface["typestr"]
    if interface.get("mask") is not None:
        raise BufferError("a masked array is not a buffer")
    nbytes = _contiguous_bytes(tuple(interface["shape"]), interface.get("strides"), int(code[2:]))
    memory = view(start, nbytes, not readonly, (value,))
    _check_reachable(memory)
    return memory, code


def _contiguous_bytes(shape: tuple[int, ...], strides: Any, item: int) -> int:
    if min(shape, default=0) < 0:
        raise BufferError(f"the buffer has the shape {shape}")
    if strides is not None and 0 not in shape:
        axes = [(n, stride) for n, stride in zip(shape, strides, strict=True) if n > 1]
        if not any(_tight(order, item) for order in (axes, axes[::-1])):
            raise NotContiguous("the buffer is not contiguous; pass a copy")
    return math.prod(shape) * item


def _tight(axes: list[tuple[int, int]], step: int) -> bool:
    for length, stride in axes:
        if stride != step:
            return False
        step *= length
    return True


def _check_reachable(memory: Array) -> None:
    """Let the kernel touch the memory, since it reports an error where this process would crash."""
    reader, writer = os.pipe()
    try:
        os.writev(writer, [memory[:1].data, memory[-1:].data])
    except OSError:
        raise BufferError("the buffer is in a device's memory; copy it to the CPU first") from None
    finally:
        os.close(reader)
        os.close(writer)
