"""Find out the sizes that a call lacks, with a blocking exchange ahead of it.

Each function first checks what it can, so that a bad argument is refused before anything is sent.
They return tables as lists, since the caller's may be iterators.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from . import serialization
from .arrays import Array, Counts, as_input, integers, rows_of
from .calls import Choice, Description
from .group import Root
from .operands import NO_TABLE, Operand, Table
from .operators import OpLike, resolve

if TYPE_CHECKING:
    from ..comm.collectives import Collectives

_NOTE_BYTES = 256

Form = tuple[Any, tuple[int, ...]]
"""A dtype and a shape."""


def of_alltoallv(
    caller: Collectives[Any],
    call: Description,
    x: object,
    out: object,
    sent: Table,
    recv_displs: Counts | None,
    how: Choice,
) -> tuple[Table, Table]:
    """The tables to send by and to receive by."""
    source = call.input(x, sent)
    call.precheck(source, out, how)
    _, recv_displs = _lists(call, 1, (None, recv_displs))
    assert source.cut is not None
    counts, displs, packed, _ = source.cut
    received = np.empty(source.blocks, np.int64)
    caller._helper("alltoallv sizes").alltoall(np.array(counts, np.int64), received)
    return (counts, None if packed else displs), (received, recv_displs)


def of_allgatherv(
    caller: Collectives[Any],
    call: Description,
    x: object,
    out: object,
    displs: Counts | None,
    how: Choice,
) -> Table:
    source = call.input(x)
    call.precheck(source, out, how)
    _, displs = _lists(call, 1, (None, displs))
    counts = np.empty(call.sides[1].blocks, np.int64)
    caller._helper("allgatherv sizes").allgather(_length(source), counts)
    return counts, displs


def of_gatherv(
    caller: Collectives[Any],
    call: Description,
    x: object,
    out: object,
    received: Table,
    root: Root,
    how: Choice,
) -> tuple[object, Table]:
    """The `x` to go on with, and the root's table."""
    counts, displs = table = _lists(call, 1, received) if call.receives else NO_TABLE
    length = _once(_check_gatherv, call, x, out, table, how)
    helper = caller._helper("gatherv sizes")
    heard: Counts | None
    if call.inter:
        forms = serialization.exchange(
            helper, "gather", [_form(as_input(x))] if call.sends else [], root
        )
        heard = [shape[0] if shape else 1 for _, shape in forms]
        x = _sample(forms[0]) if forms else x
    else:
        heard = np.empty(call.sides[1].blocks, np.int64) if call.receives else None
        helper.gather(length, heard, root=root)
    return x, (heard if counts is None else counts, displs)


def _check_gatherv(call: Description, x: object, out: object, table: Table, how: Choice) -> Array:
    """Gives the length of `x`, to send."""
    source = call.input(x) if call.sends else None
    call.precheck(source, out, how)
    if table[0] is not None and (source or out is not None):
        call.output(x, out, source, table)
    return _length(source) if source else np.empty(0, np.int64)


def of_scatter(
    caller: Collectives[Any],
    call: Description,
    x: object,
    out: object,
    sent: Table,
    root: Root,
    how: Choice,
) -> tuple[object, Table]:
    """The `out` of a scatter or a scatterv, and the root's table."""
    table = _lists(call, 0, sent) if call.sends else NO_TABLE
    note = _once(_check_scatter, call, x, out, table, how)
    helper = caller._helper(f"{call.name} sizes")
    lacks = out is None and call.receives
    if not call.inter:  # there the root's group mates would not hear whether more follows
        helper.bcast(note, root=root)
    if call.inter or not note[0]:
        message = [(_form(as_input(x)), table[0])] if call.sends else []
        heard = serialization.exchange(helper, "bcast", message, root)
    else:
        heard = [pickle.loads(note.data)] if lacks else []
    if lacks and not call.sends:
        (dtype, shape), counts = heard[0]
        group = call.style.group
        rows = counts[group.rank] if counts else (*shape, 1)[0] // len(group.local)
        out = np.empty((rows, *shape[1:]), dtype)
    return out, table


def _check_scatter(call: Description, x: object, out: object, table: Table, how: Choice) -> Array:
    """Gives a note to broadcast: the form of `x` and the counts, or zeros if those don't fit."""
    source = call.input(x, table) if call.sends else None
    call.precheck(source, out, how)
    if source and call.receives and out is not None:
        call.output(x, out, source)
    note = np.zeros(_NOTE_BYTES, np.uint8)
    if source and len(text := pickle.dumps((_form(source.array), table[0]))) <= len(note):
        note.data[: len(text)] = text
    return note


def _once(
    check: Callable[[Description, object, object, Table, Choice], Array],
    call: Description,
    x: object,
    out: object,
    table: Table,
    how: Choice,
) -> Array:
    """What `check` gives. It is skipped if the last call's arguments looked just like these."""
    looks = _look(x), _look(out), table, how if isinstance(how, Choice) else object()
    if looks != call.checked[0]:
        call.checked = looks, check(call, x, out, table, how)
    return call.checked[1]


def _look(value: object) -> object:
    """All that a check can see of an argument, or something that equals nothing else."""
    if type(value) is np.ndarray:
        return value.dtype, value.shape, value.strides, value.flags.writeable
    return None if value is None else object()


def across(
    caller: Collectives[Any], call: Description, x: object, out: object, how: Choice
) -> object:
    """The `out` of an alltoall or an allgather between two groups, whose blocks may differ."""
    source = call.input(x)
    call.precheck(source, None, how)
    if out is not None:
        call.output(x, out, source)
    theirs = np.empty(call.sides[1].blocks, np.int64)
    caller._helper(f"{call.name} sizes").allgather(_length(source), theirs)
    if out is not None:
        return out
    return np.empty((int(theirs[0]) * len(theirs), *source.array.shape[1:]), source.array.dtype)


def at_remote_root(
    caller: Collectives[Any],
    call: Description,
    x: object,
    out: object,
    root: Root,
    how: Choice,
    op: OpLike | None = None,
) -> object:
    """The `x` of a gather or a reduce between two groups. At the root it is only a sample."""
    source = call.input(x) if call.sends else None
    call.precheck(source, out, how)
    if source and call.definition.reduces:
        resolve(op, source.array.dtype)
    message = [_form(source.array)] if source else []
    forms = serialization.exchange(caller._helper(f"{call.name} sizes"), "gather", message, root)
    return _sample(forms[0]) if forms else x


def _lists(call: Description, side: int, table: Table) -> Table:
    (counts, displs), names, ranks = table, call.table_names[side], call.sides[side].blocks
    return (
        None if counts is None else integers(counts, ranks, names[0]),
        None if displs is None else integers(displs, ranks, names[1]),
    )


def _length(source: Operand) -> Array:
    """The rows of one block, as an array to send."""
    return np.array([rows_of(source.array) // source.blocks], np.int64)


def _form(array: Array) -> Form:
    dtype = array.dtype  # a name pickles faster, but only a plain dtype has one
    return dtype.str if dtype.isbuiltin == 1 and dtype.kind != "V" else dtype, array.shape


def _sample(form: Form) -> Array:
    """An array of this form that takes no memory."""
    return np.broadcast_to(np.empty((), form[0]), form[1])
