"""`comm.objects`: collectives and messages for any value that can be pickled."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..runtime import messages, serialization
from ..runtime.calls import Description
from ..runtime.group import Group, Mode, Root
from ..runtime.operators import OpLike
from .collectives import variant

_BLOCKING, _ALLOCATES = Mode.BLOCKING, messages.Flag.ALLOCATES


def _pairwise(ufunc: np.ufunc, builtin: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: (ufunc if np.ndarray in (type(a), type(b)) else builtin)(a, b)


_NAMED = {
    "sum": operator.add,
    "mean": operator.add,
    "prod": operator.mul,
    "min": _pairwise(np.minimum, min),
    "max": _pairwise(np.maximum, max),
}


class Objects:
    """Blocking calls on Python values. Large arrays inside them travel from where they lie."""

    def __init__(self, group: Group) -> None:
        self._group = group
        self._plain = variant(group, _BLOCKING)

    def bcast(self, value: Any = None, *, root: Root = 0) -> Any:
        """The root's value, on every rank."""
        sends = self._is_root(root)
        heard = self._exchange("bcast", "bcast", [value] * sends, root)
        return value if sends else heard[0] if heard else None

    def gather(self, value: Any, *, root: Root = 0) -> list[Any] | None:
        """A list of every rank's value on the root, and None elsewhere."""
        return self._gather("gather", value, root)

    def allgather(self, value: Any) -> list[Any]:
        """A list of every rank's value."""
        return self._exchange("allgather", "allgather", [value])

    def scatter(self, values: Iterable[Any] | None = None, *, root: Root = 0) -> Any:
        """This rank's item of the root's `values`."""
        items = self._one_each(values) if self._is_root(root) else []
        heard = self._exchange("scatter", "scatter", items, root)
        return heard[0] if heard else None

    def alltoall(self, values: Iterable[Any]) -> list[Any]:
        """Send `values[r]` to each rank r, and list the values that come here."""
        return self._exchange("alltoall", "alltoall", self._one_each(values))

    def reduce(self, value: Any, *, op: OpLike = "sum", root: Root = 0) -> Any:
        """The ranks' values combined in rank order on the root, and None elsewhere."""
        fold = _folder(op)
        values = self._gather("reduce", value, root)
        return None if values is None else fold(values)

    def allreduce(self, value: Any, *, op: OpLike = "sum") -> Any:
        """The ranks' values combined in rank order."""
        return _folder(op)(self._exchange("allreduce", "allgather", [value]))

    def send(self, value: Any, dest: int, *, tag: int = 0) -> None:
        """Send a value. This may wait for its receive."""
        pieces = serialization.as_message(value)
        messages.send(self._group, _BLOCKING, pieces, dest, tag, messages.OBJECT)

    def recv(self, source: int | None = None, *, tag: int | None = None) -> Any:
        """Receive a value. None stands for any source or any tag."""
        message = messages.receive(
            self._group, _BLOCKING, (), source, tag, messages.OBJECT, _ALLOCATES
        )
        return serialization.from_message(message)

    def _gather(self, label: str, value: Any, root: Root) -> list[Any] | None:
        sends = self._describe(root).sends
        heard = self._exchange(label, "gather", [value] * sends, root)
        return heard if self._is_root(root) else None

    def _exchange(
        self, label: str, collective: str, values: list[Any], root: Root = 0
    ) -> list[Any]:
        flat = variant(self._group, _BLOCKING, flat=True, label=f"objects.{label}")
        return serialization.exchange(flat, collective, values, root)

    def _is_root(self, root: Root) -> bool:
        return self._describe(root).is_root

    def _describe(self, root: Root) -> Description:
        return self._plain._describe("gather", root)

    def _one_each(self, values: Iterable[Any] | None) -> list[Any]:
        count = len(self._group.partners)
        if not isinstance(values, Iterable):
            raise TypeError(f"values must hold one value for each rank, not {values!r}")
        items = list(values)
        if len(items) != count:
            raise ValueError(
                f"values has {len(items)} entries, but needs {count}: one for each rank"
            )
        return items


def _folder(op: OpLike) -> Callable[[list[Any]], Any]:
    if op is sum:  # sum(a, b) would add up the items of a
        raise TypeError("op=sum doesn't add two values; pass 'sum'")
    if isinstance(op, str) and op not in _NAMED:
        raise ValueError(f"there is no operator {op!r}; try {', '.join(map(repr, _NAMED))}")
    function = _NAMED[op] if isinstance(op, str) else op
    if not callable(function):
        raise TypeError(f"op must be a name such as 'sum' or a function, not {op!r}")
    if isinstance(op, str) and op == "mean":
        return lambda values: functools.reduce(function, values) / len(values)
    return lambda values: functools.reduce(function, values)
