"""`comm.objects`: collectives and messages for any value that can be pickled."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np

from ..engine.native import Caller
from ..runtime import messages
from ..runtime.calls import Arguments, Call, Dialect, Gives, Mode, entry
from ..runtime.fingerprints import Fingerprint, fingerprint
from ..runtime.group import Group, Root
from ..runtime.operators import OpLike
from ..runtime.part import Part
from ..runtime.serialization import CODEC
from ..runtime.values import Fold, Steps, describe

F = TypeVar("F", bound=Callable[..., Any])


def _pairwise(ufunc: np.ufunc, builtin: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: (ufunc if np.ndarray in (type(a), type(b)) else builtin)(a, b)


_NAMED = {
    "sum": operator.add,
    "mean": operator.add,
    "prod": operator.mul,
    "min": _pairwise(np.minimum, min),
    "max": _pairwise(np.maximum, max),
}
# By identity, since a caller's function need not be hashable.
_SPELLINGS = {id(operator.add): "sum", id(operator.mul): "prod", id(min): "min", id(max): "max"} | {
    id(ufunc): ufunc.__name__ for ufunc in (np.add, np.multiply, np.minimum, np.maximum)
}


def _on_values(**roles: Any) -> Callable[[F], F]:
    return lambda method: entry(method, Dialect.VALUES, **roles)


class Objects(Caller):
    """Blocking calls on Python values. Large arrays inside them travel from where they lie."""

    def __init__(self, group: Group) -> None:
        super().__init__(group)
        self._group = group

    @_on_values(source="value")
    def bcast(self, value: Any = None, *, root: Root = 0) -> Any:
        """The root's value, on every rank."""
        return describe(self, "bcast", "objects.bcast", value, root)

    @_on_values(source="value")
    def gather(self, value: Any, *, root: Root = 0) -> Any:
        """A list of every rank's value on the root, and None elsewhere."""
        return describe(self, "gather", "objects.gather", value, root)

    @_on_values(source="value")
    def allgather(self, value: Any) -> Any:
        """A list of every rank's value."""
        return describe(self, "allgather", "objects.allgather", value)

    @_on_values(source="values")
    def scatter(self, values: Iterable[Any] | None = None, *, root: Root = 0) -> Any:
        """This rank's item of the root's `values`."""
        is_root = Part(self._group, "scatter", Mode.BLOCKING, root).is_root
        items = self._one_each(values) if is_root else None
        return describe(self, "scatter", "objects.scatter", items, root)

    @_on_values(source="values")
    def alltoall(self, values: Iterable[Any]) -> Any:
        """Send `values[r]` to each rank r, and list the values that come here."""
        return describe(self, "alltoall", "objects.alltoall", self._one_each(values))

    @_on_values(source="value")
    def reduce(self, value: Any, *, op: OpLike = "sum", root: Root = 0) -> Any:
        """The ranks' values combined in rank order on the root, and None elsewhere."""
        return self._reducing("gather", "objects.reduce", value, op, root)

    @_on_values(source="value")
    def allreduce(self, value: Any, *, op: OpLike = "sum") -> Any:
        """The ranks' values combined in rank order. Every rank gets the same value."""
        return self._reducing("allgather", "objects.allreduce", value, op, 0)

    @_on_values(source="value", dest="dest", send_tag="tag")
    def send(self, value: Any, dest: int, *, tag: int = 0) -> Any:
        """Send a value. This may wait for its receive."""
        arguments = Arguments(value, **messages.destination(self._group, dest, tag))
        action = messages.message(self._group, messages.OBJECT, None)
        return Call(action, arguments, Mode.BLOCKING, Gives.NOTHING, True, CODEC)

    @_on_values(sender="source", recv_tag="tag")
    def recv(self, source: int | None = None, *, tag: int | None = None) -> Any:
        """Receive a value. None stands for any source or any tag."""
        arguments = Arguments(**messages.origin(self._group, source, tag))
        action = messages.message(self._group, None, messages.OBJECT, messages.Flag.ALLOCATES)
        return Call(action, arguments, Mode.BLOCKING, Gives.VALUE, True, CODEC)

    @_on_values(sender="source", recv_tag="tag", timeout="timeout")
    def probe(
        self, source: int | None = None, *, tag: int | None = None, timeout: float | None = None
    ) -> Any:
        """Wait for a message, and tell its `source` and `tag`. None after `timeout` seconds."""
        return messages.probe(self._group, source, tag, timeout)

    def _reducing(self, collective: str, label: str, value: Any, op: OpLike, root: Root) -> Any:
        count, function = len(self._group.partners), _function(op)
        steps: Steps = (partial(reduce, function),)
        if isinstance(op, str) and op == "mean":
            steps += (lambda total: total / count,)
        name = op if isinstance(op, str) else _SPELLINGS.get(id(op))
        known_as = Fingerprint(name) if name else fingerprint(op)
        if collective == "gather":  # only the root applies its operator, so another is no error
            known_as = Fingerprint("reduce", f"op={known_as.name} {known_as.settings}".rstrip())
        fold = Fold(steps, known_as, name is not None)
        return describe(self, collective, label, value, root, fold=fold)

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


def _function(op: OpLike) -> Callable[[Any, Any], Any]:
    if op is sum:  # sum(a, b) would add up the items of a
        raise TypeError("op=sum doesn't add two values; pass 'sum'")
    if isinstance(op, str) and op not in _NAMED:
        raise ValueError(f"there is no operator {op!r}; try {', '.join(map(repr, _NAMED))}")
    function = _NAMED[op] if isinstance(op, str) else op
    if not callable(function):
        raise TypeError(f"op must be a name such as 'sum' or a function, not {op!r}")
    return function
