"""The lower-case collectives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from operator import itemgetter
from typing import Any, TypeAlias, TypeVar

from ....runtime import values
from ....runtime.calls import Dialect, Mode, entry
from ....runtime.fingerprints import Fingerprint, fingerprint
from ....runtime.part import Part
from ..base.errors import translate
from ..groups.comm_base import CommBase, CommImpl
from ..messages.pickling import COLLECTIVES
from .ops import BAND, BOR, BXOR, MAX, MIN, PROD, SUM, Op

F = TypeVar("F", bound=Callable[..., Any])
Fold: TypeAlias = Op | Callable[[Any, Any], Any]
MANNER = values.Manner(COLLECTIVES, translate, copies_at_root=True)
_SPELLINGS = {
    id(op._impl.on_objects): op._impl.name for op in (SUM, PROD, MIN, MAX, BAND, BOR, BXOR)
}


def on_objects(method: F) -> F:
    source = "obj" if method.__name__ == "bcast" else "sendobj"
    made: F = entry(method, Dialect.VALUES, handles=("op",), source=source)
    return made


class ObjectCollectives(CommBase):
    @on_objects
    def bcast(self, obj: Any, root: int = 0) -> Any:
        return _describe(self._impl, "bcast", "bcast", obj, root)

    @on_objects
    def gather(self, sendobj: Any, root: int = 0) -> Any:
        return _describe(self._impl, "gather", "gather", sendobj, root)

    @on_objects
    def scatter(self, sendobj: Sequence[Any] | None, root: int = 0) -> Any:
        impl = self._impl
        is_root = Part(impl.group, "scatter", Mode.BLOCKING, impl.root(root)).is_root
        items = one_each(sendobj, impl.partners) if is_root else None
        return _describe(impl, "scatter", "scatter", items, root)

    @on_objects
    def allgather(self, sendobj: Any) -> Any:
        return _describe(self._impl, "allgather", "allgather", sendobj)

    @on_objects
    def alltoall(self, sendobj: Sequence[Any]) -> Any:
        return _describe(self._impl, "alltoall", "alltoall", one_each(sendobj, self._impl.partners))

    @on_objects
    def reduce(self, sendobj: Any, op: Fold = SUM, root: int = 0) -> Any:
        return _describe(self._impl, "gather", "reduce", sendobj, root, _fold(op))

    @on_objects
    def allreduce(self, sendobj: Any, op: Fold = SUM) -> Any:
        return _describe(self._impl, "allgather", "allreduce", sendobj, 0, _fold(op))


def scan(impl: CommImpl, name: str, obj: object, op: Fold, ranks: int) -> Any:
    """The values of the first `ranks` ranks, combined."""
    fold = _fold(op)
    # With no ranks the result is None, which these two give without running any Python.
    steps: values.Steps = (itemgetter(slice(ranks)), *fold.steps) if ranks else (len, {}.get)
    return _describe(
        impl, "allgather", name, obj, 0, fold._replace(steps=steps, same_for_all=False)
    )


def one_each(given: Iterable[Any] | None, count: int) -> list[Any]:
    items = [None] * count if given is None else list(given)
    if len(items) != count:
        raise ValueError(f"expecting {count} items, one for each rank, but got {len(items)}")
    return items


def _fold(op: Fold) -> values.Fold:
    predefined = type(op) is Op and bool(op) and op.is_predefined
    if isinstance(op, Op) and predefined:
        return values.Fold((partial(reduce, op._impl.on_objects),), Fingerprint(op._impl.name))
    if name := _SPELLINGS.get(id(op)):
        return values.Fold((partial(reduce, op),), Fingerprint(name))
    own = op._impl.on_buffers if type(op) is Op and op else None
    return values.Fold((partial(reduce, op),), fingerprint(own or op), False)


def _describe(
    impl: CommImpl,
    collective: str,
    name: str,
    obj: object,
    root: int = 0,
    fold: values.Fold = values.NO_FOLD,
) -> Any:
    with impl.lock(name):  # among many ranks, it may make two calls itself
        manner = impl.manner or MANNER
        return values.describe(impl, collective, f"Comm.{name}", obj, impl.root(root), manner, fold)
