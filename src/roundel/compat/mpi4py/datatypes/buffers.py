"""`MPI.buffer`, and addresses."""

from __future__ import annotations

import operator
from typing import Any, final

import numpy as np

from ....engine.native import Exporter, point_at
from ..base.info import INFO_NULL, Info
from .memory import BOTTOM, NOWHERE, Marker, address, memory_of

addresses_taken = False
"""Whether the program could have put the distance between two objects in a datatype."""


@final
class buffer(Exporter):
    """Contiguous memory as bytes."""

    __slots__ = ("_memory", "_obj")
    _memory: object
    _obj: Any

    def __new__(cls, buf: Any = BOTTOM, /) -> buffer:
        if buf is None:
            raise TypeError("expected a buffer, not None")
        self = super().__new__(cls)
        memory = NOWHERE if isinstance(buf, Marker) else memory_of(buf, False)[0]
        self._memory, self._obj = memory, None if buf is BOTTOM else buf
        start = int(buf) if isinstance(buf, Marker) else address(memory)
        point_at(self, start, len(memory), not memory.flags.writeable)
        return self

    @staticmethod
    def allocate(nbytes: int, clear: bool = False) -> buffer:
        if operator.index(nbytes) < 0:
            raise ValueError(f"can't allocate {nbytes} bytes")
        return buffer((np.zeros if clear else np.empty)(nbytes, np.uint8))

    @staticmethod
    def frombuffer(obj: Any, readonly: bool = False) -> buffer:
        made = buffer(obj)
        if made.readonly and not readonly:
            raise BufferError(f"this {type(obj).__name__} is read-only")
        point_at(made, made.address, made.nbytes, readonly)
        return made

    @staticmethod
    def fromaddress(address: int, nbytes: int, readonly: bool = False) -> buffer:
        if nbytes < 0 or (nbytes and not address):
            raise ValueError(f"there can't be {nbytes} bytes at the address {address}")
        made = buffer()
        point_at(made, address, nbytes, readonly)
        return made

    obj = property(lambda self: self._obj)
    format = property(lambda self: "B")
    itemsize = property(lambda self: 1)

    def cast(self, format: str, shape: Any = ...) -> memoryview:
        result: memoryview = memoryview(self).cast(format, *([] if shape is ... else [shape]))  # type: ignore[call-overload]
        return result

    def tobytes(self, order: str | None = None) -> bytes:
        return bytes(memoryview(self))

    def toreadonly(self) -> buffer:
        return buffer.frombuffer(self if self._obj is None else self._obj, readonly=True)

    def release(self) -> None:
        # Views of this may live on, so the memory itself is held until they have gone too.
        self._obj = None
        point_at(self, 0, 0, False)

    def __len__(self) -> int:
        return self.nbytes

    def __getitem__(self, item: int | slice, /) -> Any:
        part = memoryview(self)[self._checked(item)]
        return buffer(part) if isinstance(part, memoryview) else part

    def __setitem__(self, item: int | slice, value: Any, /) -> None:
        if isinstance(item, slice) and isinstance(value, int):
            value = bytes([value]) * len(self[item])
        elif isinstance(item, slice):
            value = memory_of(value, False)[0]
        memoryview(self)[self._checked(item)] = value

    def __delitem__(self, item: int | slice, /) -> None:
        raise NotImplementedError("a buffer's length is fixed")

    def _checked(self, item: Any) -> Any:
        if isinstance(item, slice) and item.step not in (None, 1):
            raise IndexError("a slice of a buffer can't have a step")
        return item if isinstance(item, slice) else operator.index(item)


def Alloc_mem(size: int, info: Info = INFO_NULL) -> buffer:
    return buffer.allocate(size)


def Free_mem(mem: buffer) -> None:
    if isinstance(mem, buffer):
        mem.release()


def Get_address(location: Any) -> int:
    global addresses_taken
    addresses_taken = True
    return address(memory_of(location, False)[0])


def Aint_add(base: int, disp: int) -> int:
    return operator.index(base) + operator.index(disp)


def Aint_diff(addr1: int, addr2: int) -> int:
    return operator.index(addr1) - operator.index(addr2)
