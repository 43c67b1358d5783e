"""The lower-case collectives. One call carries the lengths of the pickles, and the next those."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ...comm.arrays import Array
from ...errors import MismatchError
from .cores import CommBase, Core
from .errors import mismatch
from .ops import SUM, Op
from .pickling import dump, load
from .transfers import BLOCKING

Fold = Op | Callable[[Any, Any], Any]
_FOLD_EVERYWHERE = 256 * 1024
"""Up to so many bytes from all ranks, each rank of an allreduce combines them for itself."""


class ObjectCollectives(CommBase):
    def bcast(self, obj: Any, root: int = 0) -> Any:
        return _bcast(self._core, "Comm.bcast", obj, root)

    def gather(self, sendobj: Any, root: int = 0) -> list[Any] | None:
        return _gather(self._core, "Comm.gather", sendobj, root)

    def scatter(self, sendobj: Sequence[Any] | None, root: int = 0) -> Any:
        core = self._core
        where, is_root, _ = core.role(root)
        data, lengths = dump_each(sendobj, core.partners) if is_root else (None, None)
        length, run = np.zeros(1, np.int64), _Run(core, "Comm.scatter")
        run("scatter", lengths, length, root=where)
        mine = np.empty(length[0], np.uint8)
        run("scatterv", data, lengths, mine, root=where)
        return load(mine)

    def allgather(self, sendobj: Any) -> list[Any]:
        return _Gathering(self._core, "Comm.allgather", sendobj).values()

    def alltoall(self, sendobj: Sequence[Any]) -> list[Any]:
        data, lengths = dump_each(sendobj, self._core.partners)
        theirs, run = np.empty_like(lengths), _Run(self._core, "Comm.alltoall")
        run("alltoall", lengths, theirs)
        received = room_for(theirs)
        run("alltoallv", data, lengths, received, recv_counts=theirs)
        return load_each(received, theirs)

    def reduce(self, sendobj: Any, op: Fold = SUM, root: int = 0) -> Any:
        values = _gather(self._core, "Comm.reduce", sendobj, root)
        return None if values is None else functools.reduce(op, values)

    def allreduce(self, sendobj: Any, op: Fold = SUM) -> Any:
        core, label = self._core, "Comm.allreduce"
        gathering = _Gathering(core, label, sendobj)
        if core.inter or sum(gathering.lengths.tolist()) <= _FOLD_EVERYWHERE:
            return functools.reduce(op, gathering.values())
        values = gathering.values_on_first()
        return _bcast(core, label, None if core.rank else functools.reduce(op, values), 0)


def scan(core: Core, label: str, obj: object, op: Fold, ranks: int) -> Any:
    """The values of the first `ranks` ranks, combined."""
    values = _Gathering(core, label, obj).values(ranks)
    return functools.reduce(op, values) if values else None


class _Run:
    """Runs blocking collectives over bytes, under a name for errors."""

    def __init__(self, core: Core, label: str) -> None:
        self._collectives = core.collectives(BLOCKING, label)

    def __call__(self, name: str, *args: Any, **named: Any) -> None:
        try:
            getattr(self._collectives, name)(*args, **named)
        except MismatchError as found:
            raise mismatch(found) from None


class _Gathering:
    """Every rank knows the length of every pickle, and the pickles are yet to travel."""

    def __init__(self, core: Core, label: str, obj: object) -> None:
        self._run, self._data, self._rank = _Run(core, label), dump(obj), core.rank
        self.lengths = np.empty(core.partners, np.int64)
        self._run("allgather", np.array([len(self._data)], np.int64), self.lengths)

    def values(self, count: int | None = None) -> list[Any]:
        received = room_for(self.lengths)
        self._run("allgatherv", self._data, received, counts=self.lengths)
        return load_each(received, self.lengths[:count])

    def values_on_first(self) -> list[Any]:
        lengths = self.lengths[: 0 if self._rank else None]
        received = room_for(lengths)
        self._run("gatherv", self._data, received, counts=self.lengths, root=0)
        return load_each(received, lengths)


def _bcast(core: Core, label: str, obj: object, root: int) -> Any:
    where, is_root, _ = core.role(root)
    data, run = dump(obj) if is_root else (), _Run(core, label)
    length = np.array([len(data)], np.int64)
    run("bcast", length, root=where)
    received = data if isinstance(data, np.ndarray) else np.empty(length[0], np.uint8)
    run("bcast", received, root=where)
    return None if is_root and core.inter else load(received)


def _gather(core: Core, label: str, obj: object, root: int) -> list[Any] | None:
    where, is_root, trades = core.role(root)
    data, run = dump(obj if trades else None), _Run(core, label)
    lengths = np.zeros(core.partners, np.int64)
    run("gather", np.array([len(data)], np.int64), lengths, root=where)
    received = room_for(lengths)
    run("gatherv", data, received, counts=lengths, root=where)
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
