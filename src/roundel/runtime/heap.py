"""Arrays that peers on this machine can read directly."""

from __future__ import annotations

import bisect
import math
import mmap
import operator
import threading
import weakref
from collections import deque
from collections.abc import Iterable
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from ..engine.native import Engine
from ..host import memory
from .arrays import Array, check_dtype

_WORTH_SHARING = 8 * 1024
"""Shorter arrays travel in packets wherever they lie."""


class Heap:
    """Hands out whole pages of this rank's part of the segment, first fit."""

    def __init__(self, engine: Engine, size: int) -> None:
        self._engine = engine
        self._free = [(0, size)]  # starts and stops, sorted
        self._lock = threading.Lock()
        # The collector can free an array in the middle of an allocation, so frees queue up here.
        self._returned: deque[tuple[int, int]] = deque()

    def empty(self, shape: SupportsIndex | Iterable[SupportsIndex], dtype: DTypeLike) -> Array:
        # An empty array of the same kind lets NumPy check the arguments.
        lengths: tuple[Any, ...] = tuple(shape) if np.iterable(shape) else (shape,)
        sample = np.empty((0, *lengths), dtype)
        check_dtype(sample.dtype, "the array")
        nbytes = math.prod(map(operator.index, sample.shape[1:])) * sample.itemsize
        raw = self._allocate(nbytes) if nbytes >= _WORTH_SHARING else None
        if raw is None:
            return np.empty(sample.shape[1:], sample.dtype)
        return raw[:nbytes].view(sample.dtype).reshape(sample.shape[1:])

    def _allocate(self, nbytes: int) -> Array | None:
        size = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        # Shared pages are taken at once, and the kernel would kill for them sooner than refuse.
        if size > 64 * 1024 * 1024 and size > memory.available_bytes():
            raise MemoryError(f"this machine has no {nbytes:,} bytes free for a shared array")
        with self._lock:
            while self._returned:
                self._add_free(*self._returned.pop())
            for index, (start, stop) in enumerate(self._free):
                if stop - start >= size:
                    raw = self._engine.heap_array(start, size)
                    if raw is not None:
                        self._free[index : index + 1] = [(start + size, stop)] * (
                            start + size < stop
                        )
                        weakref.finalize(raw, self._release, start, size).atexit = False
                    return raw
        return None

    def _release(self, start: int, size: int) -> None:
        self._engine.heap_free(start, size)
        self._returned.append((start, start + size))

    def _add_free(self, start: int, stop: int) -> None:
        index = bisect.bisect(self._free, (start, stop))
        if index < len(self._free) and self._free[index][0] == stop:
            stop = self._free.pop(index)[1]
        if index and self._free[index - 1][1] == start:
            index -= 1
            start = self._free.pop(index)[0]
        self._free.insert(index, (start, stop))
