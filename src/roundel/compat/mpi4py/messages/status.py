"""`Status`: who sent a message, with what tag, and how long it is."""

from __future__ import annotations

import copyreg
from array import array
from operator import index
from typing import Any, Self

from ..base.constants import ANY_SOURCE, ANY_TAG, F_STATUS_SIZE, SUCCESS, UNDEFINED
from ..datatypes.datatype import Datatype
from ..datatypes.named import BYTE

Envelope = tuple[int, int, int]
"""A source, a tag and a number of bytes."""

# engine/binding/mpi4py.c fills these in.
_SOURCE, _TAG, _ERROR, _CANCELLED, _LOW, _HIGH = range(F_STATUS_SIZE)
_EMPTY = array("i", [ANY_SOURCE, ANY_TAG, SUCCESS, False, 0, 0])
_HALF = 2**31


class Status:
    _words: array[int]

    def __new__(cls, status: Status | None = None) -> Self:
        if not isinstance(status, Status | None):
            raise TypeError(f"expected an MPI.Status, not {status!r}")
        self = object.__new__(cls)
        self._words = (_EMPTY if status is None else status._words)[:]
        return self

    def _fill(self, envelope: Envelope) -> None:
        words = self._words
        words[_SOURCE], words[_TAG], nbytes = envelope
        words[_HIGH], words[_LOW] = divmod(nbytes, _HALF)
        words[_CANCELLED] = False

    def Get_source(self) -> int:
        return self._words[_SOURCE]

    def Set_source(self, source: int) -> None:
        self._words[_SOURCE] = source

    def Get_tag(self) -> int:
        return self._words[_TAG]

    def Set_tag(self, tag: int) -> None:
        self._words[_TAG] = tag

    def Get_error(self) -> int:
        return self._words[_ERROR]

    def Set_error(self, error: int) -> None:
        self._words[_ERROR] = error

    def Is_cancelled(self) -> bool:
        return bool(self._words[_CANCELLED])

    def Set_cancelled(self, flag: bool) -> None:
        self._words[_CANCELLED] = bool(flag)

    def Get_count(self, datatype: Datatype = BYTE) -> int:
        nbytes = self._words[_HIGH] * _HALF + self._words[_LOW]
        count, rest = divmod(nbytes, size) if (size := datatype.Get_size()) else (0, nbytes)
        return UNDEFINED if rest else count

    def Get_elements(self, datatype: Datatype) -> int:
        elements = Datatype._impl_of(datatype).measure(self.Get_count(), in_bytes=True)
        return UNDEFINED if elements is None else elements

    def Set_elements(self, datatype: Datatype, count: int) -> None:
        nbytes = Datatype._impl_of(datatype).measure(index(count), in_bytes=False)
        self._words[_HIGH], self._words[_LOW] = divmod(nbytes or 0, _HALF)

    source = property(Get_source, Set_source)
    tag = property(Get_tag, Set_tag)
    error = property(Get_error, Set_error)
    cancelled = property(Is_cancelled, Set_cancelled)
    count = property(Get_count, lambda self, count: self.Set_elements(BYTE, count))

    def tomemory(self) -> memoryview:
        return memoryview(self._words)

    def py2f(self) -> list[int]:
        return self._words.tolist()

    @classmethod
    def f2py(cls, arg: list[int]) -> Self:
        self = cls.__new__(cls)
        self._words = array("i", [arg[word] for word in range(F_STATUS_SIZE)])
        return self

    def __eq__(self, other: object) -> bool:
        return self._words == other._words if isinstance(other, Status) else NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        return copyreg.__newobj__, (type(self),), self.__getstate__()  # type: ignore[attr-defined]

    def __getstate__(self) -> dict[str, int]:
        names = ("source", "tag", "error", "count", "cancelled")
        return {name: getattr(self, name) for name in names}

    def __setstate__(self, state: dict[str, int]) -> None:
        for name, value in state.items():
            setattr(self, name, value)
