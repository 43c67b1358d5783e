"""Find out the sizes that a call lacks, with a blocking exchange ahead of it.

Each function first checks what it can, so that a bad argument is refused before anything is sent.
They return tables as lists, since the caller's may be iterators.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from . import parcels
from .arrays import Array, Counts, as_input, as_output, cut, integers, rows_of
from .calls import Call, Choice, Description
from .group import Root
from .operands import NO_TABLE, Operand, Style, Table, check_alike
from .operators import OpLike, resolve

if TYPE_CHECKING:
    from .collectives import Collectives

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
    counts, displs = _table(source)
    recv_displs = _displs(call, recv_displs)
    received = np.empty(source.blocks, np.int64)
    caller._helper("alltoallv sizes").alltoall(np.array(counts, np.int64), received)
    return (counts, displs), (received, recv_displs)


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
    displs = _displs(call, displs)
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
    source = call.input(x) if call.sends else None
    call.precheck(source, out, how)
    counts, displs = received if call.receives else NO_TABLE
    displs = _displs(call, displs)
    if counts is not None:
        counts = integers(counts, call.sides[1].blocks, "counts")
        if source or out is not None:
            call.output(x, out, source, (counts, displs))
    helper = caller._helper("gatherv sizes")
    heard: Counts | None
    if source and not call.inter:
        heard = np.empty(call.sides[1].blocks, np.int64) if call.receives else None
        helper.gather(_length(source), heard, root=root)
    else:
        forms = parcels.exchange(helper, "gather", [_form(source.array)] if source else [], root)
        heard = [shape[0] if shape else 1 for _, shape in forms]
        x = _sample(forms[0]) if forms else x
    return x, (heard if counts is None else counts, displs)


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
    source = call.input(x, sent) if call.sends else None
    if source and call.receives and out is not None:
        call.output(x, out, source)
        call.precheck(source, None, how)
    else:
        call.precheck(source, out, how)
    helper = caller._helper(f"{call.name} sizes")
    if source:
        table = _table(source)
        parcels.exchange(helper, "bcast", [(_form(source.array), table[0])], root)
        return out, table
    heard = parcels.exchange(helper, "bcast", [], root)
    if call.receives and out is None:
        (dtype, shape), counts = heard[0]
        group = call.style.group
        rows = counts[group.rank] if counts else (*shape, 1)[0] // len(group.local)
        out = np.empty((rows, *shape[1:]), dtype)
    return out, NO_TABLE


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
    forms = parcels.exchange(caller._helper(f"{call.name} sizes"), "gather", message, root)
    return _sample(forms[0]) if forms else x


def reduce_scatterv_across(
    style: Style, x: object, counts: Counts, out: Any, op: OpLike, how: Choice
) -> Call:
    """As in MPI, `counts` are those of this rank's own group, which the other group doesn't know.

    So the groups swap their whole reductions, and each rank keeps its rows.
    """
    group = style.group
    array = as_input(x)
    array = array.reshape(-1) if style.flat or not array.ndim else array
    blocks = cut(counts, None, len(group.local), ("counts", "displs"))
    if blocks.end != len(array):
        raise ValueError(f"counts add up to {blocks.end}, but x has {len(array)} rows")
    total = np.empty(array.shape, array.dtype)
    share = total[blocks.displs[group.rank] :][: blocks.counts[group.rank]]
    result = np.empty_like(share) if out is None else out
    target = as_output(result)
    target = target.reshape(-1) if style.flat or not target.ndim else target
    check_alike(target, share)
    if len(target) != len(share):
        raise ValueError(
            f"out has the shape {target.shape}, but reduce_scatterv gives {share.shape}"
        )
    named = style._replace(label=style.label or "reduce_scatterv")
    call = Description(named, "allreduce").call(x if isinstance(x, list) else array, total, how, op)

    def keep_share(whole: object) -> object:
        if call.after:
            call.after(whole)
        target[...] = share
        return result

    return call._replace(after=keep_share)


def _table(source: Operand) -> Table:
    blocks = source.cut
    return (blocks.counts, None if blocks.packed else blocks.displs) if blocks else NO_TABLE


def _displs(call: Description, displs: Counts | None) -> list[int] | None:
    if displs is None:
        return None
    return integers(displs, call.sides[1].blocks, call.table_names[1][1])


def _length(source: Operand) -> Array:
    """The rows of one block, as an array to send."""
    return np.array([rows_of(source.array) // source.blocks], np.int64)


def _form(array: Array) -> Form:
    dtype = array.dtype  # a name pickles faster, but only a plain dtype has one
    return dtype.str if dtype.isbuiltin == 1 and dtype.kind != "V" else dtype, array.shape


def _sample(form: Form) -> Array:
    """An array of this form that takes no memory."""
    return np.broadcast_to(np.empty((), form[0]), form[1])
