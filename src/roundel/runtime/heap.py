"""Arrays that peers on this machine can read directly."""

from __future__ import annotations

import bisect
import math
import mmap
import operator
import os
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ..engine.native import Engine, limit_spares, shared_allocator, use_allocator
from ..host import memory
from ..host.forks import Witness
from .arrays import Array, check_dtype

Shape: TypeAlias = "SupportsIndex | Iterable[SupportsIndex]"

_WORTH_SHARING = 8 * 1024
"""Shorter arrays travel in packets wherever they lie."""
_WORTH_CHECKING = 64 * 1024 * 1024
_MOST_SPARE = 256 * 1024 * 1024


def form_of(shape: Shape, dtype: DTypeLike) -> tuple[tuple[int, ...], np.dtype[Any], int]:
    """The shape, the dtype and the bytes of a new array."""
    # An empty array of the same kind lets NumPy check the arguments.
    lengths: tuple[Any, ...] = tuple(shape) if np.iterable(shape) else (shape,)
    sample = np.empty((0, *lengths), dtype)
    check_dtype(sample.dtype, "the array")
    nbytes = math.prod(map(operator.index, sample.shape[1:])) * sample.itemsize
    return sample.shape[1:], sample.dtype, nbytes


def spare_bytes(ranks: int) -> int:
    """What each of a machine's ranks may keep of dropped arrays, to make new ones quickly."""
    return min(_MOST_SPARE, memory.usable_bytes() // (16 * ranks))


def check_room(nbytes: int) -> None:
    """Shared pages are taken at once, and the kernel would kill for them sooner than refuse."""
    if nbytes > _WORTH_CHECKING and nbytes > memory.available_bytes():
        raise MemoryError(f"this machine has no {nbytes:,} bytes free for a shared array")


class _Gaps:
    """The free stretches of a heap. No operation looks through them all."""

    def __init__(self, size: int) -> None:
        self._stops: dict[int, int] = {}  # by start
        self._starts: dict[int, int] = {}  # by stop
        self._by_size: dict[int, dict[int, None]] = {}  # their starts
        self._sizes: list[int] = []  # sorted
        self._is_changing = False
        self._insert(0, size)

    def take(self, size: int) -> int | None:
        """The start of `size` bytes, from the shortest gap that has them."""
        self._begin_change()
        index, start = bisect.bisect_left(self._sizes, size), None
        if index < len(self._sizes):
            # Unlike an iterator, this doesn't pass over deleted entries.
            start = self._by_size[self._sizes[index]].popitem()[0]
            self._insert(start + size, self._remove(start))
        self._is_changing = False
        return start

    def add(self, start: int, stop: int) -> None:
        self._begin_change()
        if stop in self._stops:
            stop = self._remove(stop)
        if start in self._starts:
            self._remove(start := self._starts[start])
        self._insert(start, stop)
        self._is_changing = False

    def _begin_change(self) -> None:
        """A signal's handler may have raised during the last. That loses at most one gap."""
        if self._is_changing:
            self._starts, self._by_size, self._sizes = {}, {}, []
            for start, stop in [*self._stops.items()]:
                self._insert(start, stop)
        self._is_changing = True

    def _insert(self, start: int, stop: int) -> None:
        if size := stop - start:
            self._stops[start], self._starts[stop] = stop, start
            if size not in self._by_size:
                bisect.insort(self._sizes, size)
            self._by_size.setdefault(size, {})[start] = None

    def _remove(self, start: int) -> int:
        stop = self._stops.pop(start)
        del self._starts[stop]
        starts = self._by_size[stop - start]
        starts.pop(start, None)
        if not starts:
            del self._by_size[stop - start]
            del self._sizes[bisect.bisect_left(self._sizes, stop - start)]
        return stop


class _Pages(NamedTuple):
    start: int
    size: int
    born: int
    """How many forks had been made when they were handed out."""


class _Fork(NamedTuple):
    number: int
    witness: Witness
    keeps: list[_Pages]
    """Those that this rank has dropped, and the fork may still use."""


class Heap:
    """Hands out whole pages of this rank's part of the segment.

    A fork shares the arrays that there were when it was made, so their pages outlast it.
    """

    def __init__(self, engine: Engine, size: int, most_spare: int) -> None:
        self._engine, self._process = engine, os.getpid()
        self._most_spare = most_spare
        self._allocator: object = None
        self._is_closed = False
        self._gaps = _Gaps(size)
        self._lock = threading.Lock()
        # The collector can free an array in the middle of an allocation, so frees queue up here.
        self._dropped: deque[_Pages] = deque()
        self._in_use = self._forks_made = 0
        self._forks: list[_Fork] = []
        self._forking: dict[int, Witness] = {}  # by thread
        _heaps.add(self)

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        shape, dtype, nbytes = form_of(shape, dtype)
        raw = self._allocate(nbytes, at_once=True) if nbytes >= _WORTH_SHARING else None
        return np.empty(shape, dtype) if raw is None else raw[:nbytes].view(dtype).reshape(shape)

    def start_sharing(self) -> object:
        """Give NumPy this heap in the current context. Returns the allocator that it had."""
        if self._allocator is None:
            # Like NumPy's own, these pages are taken as they are touched, if that can't fail.
            source = partial(self._allocate_for_numpy, at_once=memory.overcommit_is_off())
            self._allocator = shared_allocator(source, self._most_spare)
        return use_allocator(self._allocator)

    @contextmanager
    def sharing(self) -> Iterator[None]:
        before = self.start_sharing()
        try:
            yield
        finally:
            use_allocator(before)

    def close(self) -> None:
        """The job has ended. Arrays that exist stay valid, and new ones are private."""
        self._is_closed = True
        if self._allocator is not None:
            limit_spares(0, self._allocator)
        self._allocator = None

    def before_fork(self) -> None:
        if self._in_use and self._process == os.getpid():
            self._forks_made += 1
            witness = self._forking[threading.get_ident()] = Witness()
            self._forks.append(_Fork(self._forks_made, witness, []))

    def after_fork(self) -> None:
        if witness := self._forking.pop(threading.get_ident(), None):
            witness.leave()
        self._tidy()

    def _allocate_for_numpy(self, nbytes: int, at_once: bool) -> Array | None:
        """NumPy may ask from a finaliser or a signal handler, in the middle of an allocation."""
        if self._is_closed or self._lock.locked():
            return None
        return self._allocate(nbytes, at_once)

    def _allocate(self, nbytes: int, at_once: bool) -> Array | None:
        size = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        self._tidy()
        if at_once:
            check_room(size)
        raw = None
        with self._lock:
            start = self._gaps.take(size)
            try:
                raw = None if start is None else self._engine.heap_array(start, size, at_once)
            finally:
                if start is not None and raw is None:
                    self._gaps.add(start, start + size)
            self._in_use += raw is not None
        if start is not None and raw is not None:
            weakref.finalize(raw, self._drop, _Pages(start, size, self._forks_made)).atexit = False
        if self._dropped:
            self._tidy()
        return raw

    def _drop(self, pages: _Pages) -> None:
        self._dropped.append(pages)
        self._tidy()

    def _tidy(self) -> None:
        """Free what nobody uses any more. If the lock is held, its holder does that."""
        while (self._dropped or self._forks) and self._process == os.getpid():
            if self._lock.locked():
                return
            with self._lock:  # unlike `acquire`, this leaves no moment for an interrupt
                self._forget_ended_forks()
                while self._dropped:
                    self._in_use -= 1
                    self._free(self._dropped.pop(), len(self._forks))
            if not self._dropped:
                return

    def _forget_ended_forks(self) -> None:
        for index in reversed(range(len(self._forks))):
            if not self._forks[index].witness.is_held():
                for pages in self._forks.pop(index).keeps:
                    self._free(pages, index)

    def _free(self, pages: _Pages, forks: int) -> None:
        """The first `forks` were made before the pages were dropped."""
        if forks and self._forks[forks - 1].number > pages.born:
            self._forks[forks - 1].keeps.append(pages)
        else:
            self._engine.heap_free(pages.start, pages.size)
            self._gaps.add(pages.start, pages.start + pages.size)


_heaps: weakref.WeakSet[Heap] = weakref.WeakSet()


def _before_fork() -> None:
    for heap in list(_heaps):
        heap.before_fork()


def _after_fork() -> None:
    for heap in list(_heaps):
        heap.after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork)
