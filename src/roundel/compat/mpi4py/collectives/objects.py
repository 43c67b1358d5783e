"""The lower-case collectives. One call carries the lengths of the pickles, and the next those."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ....comm.collectives import Collectives
from ....errors import MismatchError
from ....runtime.arrays import Array
from ..base.errors import mismatch
from ..datatypes.memory import NOWHERE
from ..groups.comm_base import CommBase, CommImpl
from ..messages.pickling import dump, load
from ..messages.transfers import BLOCKING
from .ops import SUM, Op

Fold = Op | Callable[[Any, Any], Any]
_FOLD_EVERYWHERE = 256 * 1024
"""Up to so many bytes from all ranks, each rank of an allreduce combines them for itself."""
_SHORT = 1024
"""A broadcast's first call has room for a pickle of this many bytes, less its length."""


class _Exchange:
    """The blocking collectives over bytes that make up one call, for one thread at a time."""

    __slots__ = ("_collectives", "_lock")

    def __init__(self, impl: CommImpl, name: str) -> None:
        self._collectives = impl.collectives(BLOCKING, f"Comm.{name}")
        self._lock = impl.lock(name)

    def __enter__(self) -> Collectives[Any]:
        self._lock.acquire()
        return self._collectives

    def __exit__(self, kind: object, failure: BaseException | None, frames: object) -> None:
        self._lock.release()
        if isinstance(failure, MismatchError):
            raise mismatch(failure) from None


class ObjectCollectives(CommBase):
    def bcast(self, obj: Any, root: int = 0) -> Any:
        return _bcast(self._impl, "bcast", obj, root)

    def gather(self, sendobj: Any, root: int = 0) -> list[Any] | None:
        return _gather(self._impl, "gather", sendobj, root)

    def scatter(self, sendobj: Sequence[Any] | None, root: int = 0) -> Any:
        impl = self._impl
        where, is_root, _ = impl.role(root)
        data, lengths = dump_each(sendobj, impl.partners) if is_root else (None, None)
        length = np.zeros(1, np.int64)
        with _Exchange(impl, "scatter") as run:
            run.scatter(lengths, length, root=where)
            mine = room_for(length)
            run.scatterv(data, lengths, mine, root=where)
        return load(mine)

    def allgather(self, sendobj: Any) -> list[Any]:
        return load_each(*_allgather(self._impl, "allgather", sendobj))

    def alltoall(self, sendobj: Sequence[Any]) -> list[Any]:
        data, lengths = dump_each(sendobj, self._impl.partners)
        theirs = np.empty_like(lengths)
        with _Exchange(self._impl, "alltoall") as run:
            run.alltoall(lengths, theirs)
            received = room_for(theirs)
            run.alltoallv(data, lengths, received, recv_counts=theirs)
        return load_each(received, theirs)

    def reduce(self, sendobj: Any, op: Fold = SUM, root: int = 0) -> Any:
        values = _gather(self._impl, "reduce", sendobj, root)
        return None if values is None else functools.reduce(op, values)

    def allreduce(self, sendobj: Any, op: Fold = SUM) -> Any:
        impl = self._impl
        most = None if impl.inter else _FOLD_EVERYWHERE
        received, lengths = _allgather(impl, "allreduce", sendobj, most)
        result = functools.reduce(op, load_each(received, lengths)) if len(received) else None
        everywhere = most is None or sum(lengths.tolist()) <= most
        return result if everywhere else _bcast(impl, "allreduce", result, 0)


def scan(impl: CommImpl, name: str, obj: object, op: Fold, ranks: int) -> Any:
    """The values of the first `ranks` ranks, combined."""
    received, lengths = _allgather(impl, name, obj)
    return functools.reduce(op, load_each(received, lengths[:ranks])) if ranks else None


def _allgather(
    impl: CommImpl, name: str, obj: object, most: int | None = None
) -> tuple[Array, Array]:
    """All pickles and their lengths. Only rank 0 gets pickles that add up to more than `most`."""
    data, lengths = dump(obj), np.empty(impl.partners, np.int64)
    with _Exchange(impl, name) as run:
        run.allgather(np.array([len(data)], np.int64), lengths)
        total = sum(lengths.tolist())
        if most is None or total <= most:
            received = run.allgatherv(data, np.empty(total, np.uint8), counts=lengths)
        else:
            received = np.empty(0 if impl.rank else total, np.uint8)
            run.gatherv(data, received, counts=lengths, root=0)
    return received, lengths


def _bcast(impl: CommImpl, name: str, obj: object, root: int) -> Any:
    where, is_root, trades = impl.role(root)
    # The root's own group hears nothing between two groups, so there both calls are always made.
    room = 0 if impl.inter else _SHORT - 8
    data, first = dump(obj) if is_root else NOWHERE, np.zeros(8 + room, np.uint8)
    length = first.data[:8].cast("q")
    length[0] = len(data)
    if len(data) <= room:
        first[8 : 8 + len(data)] = data
    with _Exchange(impl, name) as run:
        run.bcast(first, root=where)
        if room and length[0] <= room:
            data = first[8 : 8 + length[0]]
        else:
            data = data if is_root else np.empty(length[0], np.uint8)
            run.bcast(data, root=where)
    return load(data) if trades else None


def _gather(impl: CommImpl, name: str, obj: object, root: int) -> list[Any] | None:
    where, is_root, trades = impl.role(root)
    data, lengths = dump(obj if trades else None), np.zeros(impl.partners, np.int64)
    with _Exchange(impl, name) as run:
        run.gather(np.array([len(data)], np.int64), lengths, root=where)
        received = room_for(lengths)
        run.gatherv(data, received, counts=lengths, root=where)
    return load_each(received, lengths) if is_root else None


def dump_each(values: Iterable[Any] | None, count: int) -> tuple[Array, Array]:
    """The pickles of one value for each rank, one after the other, and their lengths."""
    items = [None] * count if values is None else list(values)
    if len(items) != count:
        raise ValueError(f"expecting {count} items, one for each rank, but got {len(items)}")
    pickles = list(map(dump, items))
    lengths = np.array(list(map(len, pickles)), np.int64)
    return np.concatenate(pickles) if pickles else room_for(lengths), lengths


def room_for(lengths: Array) -> Array:
    return np.empty(sum(lengths.tolist()), np.uint8)


def load_each(data: Array, lengths: Array) -> list[Any]:
    return [load(data[a:b]) for a, b in pairwise(accumulate(lengths.tolist(), initial=0))]
