"""Calls on arrays that leave out sizes.

In a plain blocking call the sizes travel with the data. That takes a schedule which sends each
block straight to its rank. Any other call exchanges the sizes first. Each function checks what it
can before that, so that a bad argument is refused before anything is sent.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ..algorithms import catalog
from ..engine.native import Caller, empty_result
from ..errors import MismatchError
from . import values
from .array_calls import ArrayCall
from .arrays import Array, Counts, integers
from .axes import rows_along, with_rows
from .calls import Arguments, Call, Dialect, Gives, Mode, entry
from .group import Group, Root
from .operands import NO_TABLE, Operand, Table
from .operators import OpLike, resolve
from .part import Part
from .plans import Choice, goes_straight
from .signatures import Signature, describe_form, read_form

Form = tuple[np.dtype[Any], tuple[int, ...]]
"""A dtype and a shape."""


class CountExchange(Caller):
    """Exchanges the rows of blocks, ahead of the call that moves them."""

    def __init__(self, call: Part) -> None:
        super().__init__(call.group)
        self._part = Part(call.group, call.name[:-1], Mode.BLOCKING, label=f"{call.label} sizes")

    def _ask(self, rows: Array) -> Call:
        part = self._part
        counts = np.empty(part.sides[1].blocks, np.int64)
        arguments = Arguments(rows, target=counts)
        return Call(part.exchange(rows.dtype), arguments, part.mode, Gives.TARGET, part.repeats)

    ask = entry(_ask, Dialect.ARRAYS, source="rows")


def to_all(
    call: ArrayCall, x: object, out: object, sent: Table, displs: Counts | None, how: Choice
) -> Call:
    """An allgatherv, or an alltoallv, whose in-place form needs all the lengths at its start."""
    source = call.input(x, sent)
    if source.cut:  # the caller's tables may be iterators
        sent = source.cut.counts, None if source.cut.packed else source.cut.displs
    _, displs = _lists(call, 1, (None, displs))
    if not source.cut and _travel_with_data(call, how, source):
        return _open(call, x, out, displs)
    ask = CountExchange(call).ask
    if (
        call.mode is Mode.BLOCKING
        and displs is None
        and not call.inter
        and _counts_rows(call, source)
    ):
        return call.call_unsized(x, out, sent, how, ask_counts=ask)
    call.precheck(source, out, how)
    whole = [rows_along(source.array.shape, call.axes[1])] * source.blocks
    counts = ask(np.array(whole if call.crosses else sent[0] or whole, np.int64))
    return _once(call.call(x, out, how, None, sent, (counts, displs)))


def gatherv(call: ArrayCall, x: object, out: object, table: Table, root: Root, how: Choice) -> Call:
    """Only the root knows whether it has the counts, so nothing else may depend on that."""
    source = call.input(x) if call.source else None
    counts, displs = table = _lists(call, 1, table) if call.target else NO_TABLE
    if source and _travel_with_data(call, how, source):
        lacks = call.target and counts is None
        return _open(call, x, out, displs) if lacks else call.call(x, out, how, received=table)
    call.precheck(source, out, how)
    if counts is not None and (source or out is not None):
        call.output(x, out, source, table)
    if forms := _tell(call, "gather", source and _form(source.array), root):
        if not source:
            x = _sample(forms[0])
            call.settle_axes(forms[0][1])
        if counts is None:
            counts = [rows_along(shape, call.axes[1]) for _, shape in forms]
    return _once(call.call(x, out, how, received=(counts, displs)))


def scatter(call: ArrayCall, x: object, out: object, table: Table, root: Root, how: Choice) -> Call:
    """The root can't know which ranks lack `out`, so it always describes `x`."""
    table = _lists(call, 0, table) if call.source else NO_TABLE
    if _travel_with_data(call, how):
        return _scatter_described(call, x, out, table, root)
    source = call.input(x, table) if call.source else None
    call.precheck(source, out, how)
    if source and call.target and out is not None:
        call.output(x, out, source)
    heard = _tell(call, "bcast", source and (_form(source.array), table[0]), root)
    if out is None and call.target and not source:
        out = _new_block(call, *heard)
    return _once(call.call(x, out, how, sent=table))


def across(call: ArrayCall, x: object, out: object, how: Choice) -> Call:
    """An alltoall or an allgather between two groups, whose blocks may differ."""
    source = call.input(x)
    call.precheck(source, None, how)
    if out is not None:
        call.output(x, out, source)
    theirs = _tell(call, "allgather", call.own_block(source)[call.axes[0]])
    if out is None:
        out = empty_result(
            with_rows(source.array.shape, call.axes[0], sum(theirs)), source.array.dtype
        )
    return call.call(x, out, how)


def at_remote_root(
    call: ArrayCall, x: object, out: object, root: Root, how: Choice, op: OpLike | None = None
) -> Call:
    """A gather or a reduce between two groups. At the root, `x` is only a sample."""
    source = call.input(x) if call.source else None
    call.precheck(source, out, how)
    if source and call.definition.reduces:
        resolve(op, source.array.dtype)
    forms = _tell(call, "gather", source and _form(source.array), root)
    return call.call(_sample(forms[0]) if forms else x, out, how, op)


def _travel_with_data(call: ArrayCall, how: Choice, source: Operand | None = None) -> bool:
    """The same on all ranks."""
    by_default = how == "direct" if isinstance(how, str) else how is None
    by_default = by_default or how is catalog(call.name)["direct"]
    plain = call.mode is Mode.BLOCKING and by_default and not call.inter
    return (
        plain
        and (not source or _counts_rows(call, source))
        and goes_straight(call.group, call.name)
    )


def _counts_rows(call: ArrayCall, source: Operand) -> bool:
    """Whether the bytes of a block tell its rows."""
    return source.array.itemsize * math.prod(call.row_shape(source.array)) > 0


def _open(call: ArrayCall, x: object, out: object, displs: Counts | None) -> Call:
    if displs is None:
        return call.call_unsized(x, out, NO_TABLE, None)
    source = call.input(x)
    call.precheck(source, out, None)

    def spread(heard: tuple[Array, Array]) -> object:
        target = call.output(x, out, source, (heard[1], displs))
        assert target.cut is not None
        packed, rows = (
            np.atleast_1d(a).swapaxes(0, call.axes[1]) for a in (heard[0], target.array)
        )
        for start, count in target.cut.blocks():
            rows[start : start + count], packed = packed[:count], packed[count:]
        return target.array if out is None else out

    return call.call_unsized(x, None, NO_TABLE, None)._replace(
        gives=Gives.BLOCKS, repeats=False, after=(spread,)
    )


def _scatter_described(call: ArrayCall, x: object, out: object, table: Table, root: Root) -> Call:
    """The root's signature has the form of its rows. One too intricate for it follows the data."""
    if call.source or out is not None:
        described = call.call(x, out, "direct", sent=table)
        array = described.arguments.source if call.source else described.arguments.target
        if describe_form(array.dtype, call.row_shape(array)):
            return described
        tell = partial(_tell_form, call, (_form(array), table[0]), root)
        return described._replace(repeats=False, after=(*described.after, tell))
    exchange = call.exchange(algorithm="direct", described=True)
    form = lru_cache(maxsize=16)(
        partial(_rows_like, call.name, call.setting.root, dict(call.named_axes).get("axis", 0))
    )
    exchange = exchange._replace(lead=-1, open=True, form=form)
    return Call(exchange, Arguments(), call.mode, Gives.TARGET, call.repeats)


def _tell_form(call: ArrayCall, form: object, root: Root, result: object) -> object:
    _tell(call, "bcast", form, root)
    return result


def _rows_like(
    name: str, root: int, axis: int, text: bytes
) -> tuple[Array, Callable[..., Array] | None]:
    signature = Signature.unpack(text)
    if form := read_form(signature.form):
        dtype, row_shape = form
        axis = _roots_axis(signature, axis, len(row_shape) + 1)
        return np.empty((*row_shape[:axis], 0, *row_shape[axis:]), dtype), None
    return np.empty(0, np.uint8), partial(_hear_form, signature, name, root, axis)


def _hear_form(
    signature: Signature, name: str, root: int, axis: int, group: Group, raw: Array
) -> Array:
    call = ArrayCall(group, name, Mode.BLOCKING, root)
    form, counts = _tell(call, "bcast", None, root)
    block = _new_block(call.along(axis=_roots_axis(signature, axis, len(form[1]))), form, counts)
    if raw.size:
        block.reshape(-1).view(np.uint8)[:] = raw
    return block


def _roots_axis(signature: Signature, own: int, count: int) -> int:
    """Only the root's message tells how many axes there are, so the engine can't compare them."""
    axis = int(signature.options.removeprefix("axis=") or 0)
    if own not in (axis, axis - max(count, 1)):
        raise MismatchError(
            f"the ranks disagree in {signature.collective}: the root cuts along axis {axis}, and "
            f"this rank passed axis={own}\nEvery rank must pass the same axis."
        )
    return axis


def _new_block(call: ArrayCall, form: Form, counts: list[int] | None) -> Array:
    (dtype, shape), group = form, call.group
    call.settle_axes(shape)
    rows = counts[group.rank] if counts else rows_along(shape, call.axes[0]) // len(group.local)
    return empty_result(with_rows(shape, call.axes[0], rows), dtype)


def _tell(call: ArrayCall, collective: str, value: object, root: Root = 0) -> Any:
    return values.exchange(Caller(call.group), collective, f"{call.name} sizes", value, root)


def _once(call: Call) -> Call:
    return call._replace(repeats=False)


def _lists(call: ArrayCall, side: int, table: Table) -> Table:
    (counts, displs), names, ranks = table, call.table_names[side], call.sides[side].blocks
    return (
        None if counts is None else integers(counts, ranks, names[0]),
        None if displs is None else integers(displs, ranks, names[1]),
    )


def _form(array: Array) -> Form:
    return array.dtype, array.shape


def _sample(form: Form) -> Array:
    """An array of this form that takes no memory."""
    return np.broadcast_to(np.empty((), form[0]), form[1])
