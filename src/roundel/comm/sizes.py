"""Find out the sizes that a call lacks, with a blocking exchange ahead of it.

Each function first checks what it can, so that a bad argument is refused before anything is sent.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..algorithms import Algorithm
from . import parcels
from .arrays import Array, Counts, as_input, as_output, cut, rows_of
from .calls import Call, Description, Style, Table
from .group import Root
from .operators import OpLike

if TYPE_CHECKING:
    from .collectives import Collectives

Choice = Algorithm | str | None


def of_alltoallv(
    caller: Collectives[Any], call: Description, x: object, out: object, sent: Table, how: Choice
) -> tuple[list[int], Array]:
    """The counts to send and those to receive."""
    blocks = call.precheck(x, out, sent, how).cut
    assert blocks is not None
    received = np.empty(len(blocks.counts), np.int64)
    caller._helper("alltoallv sizes").alltoall(np.array(blocks.counts, np.int64), received)
    return blocks.counts, received


def of_allgatherv(
    caller: Collectives[Any], call: Description, x: object, out: object, how: Choice
) -> Array:
    rows = rows_of(call.precheck(x, out, (None, None), how).array)
    counts = np.empty(call.sides[1].blocks, np.int64)
    caller._helper("allgatherv sizes").allgather(np.array([rows], np.int64), counts)
    return counts


def of_gatherv(
    caller: Collectives[Any],
    call: Description,
    x: object,
    out: object,
    received: Table,
    root: Root,
    how: Choice,
) -> tuple[Counts | None, object]:
    """The root's counts and its `out`."""
    counts, displs = received
    sends, receives = (side.held for side in call.sides)
    if counts is not None and receives and (sends or out is not None):
        call.call(x, out, how, received=received)
    array = call.precheck(x, out, (None, None), how).array if sends else None
    helper = caller._helper("gatherv sizes")
    if not call.setting.first_group:
        assert array is not None
        rows = np.empty(call.sides[1].blocks, np.int64) if receives else None
        helper.gather(np.array([rows_of(array)], np.int64), rows, root=root)
        return rows if counts is None else counts, out
    forms = parcels.exchange(helper, "gather", [] if array is None else [_form(array)], root)
    if receives:
        counts = [rows for _, rows, _ in forms] if counts is None else counts
        end = cut(counts, displs, len(forms), ("counts", "displs")).end
        out = _new(forms[0], end, np.zeros) if out is None else out
    return counts, out


def of_scatter(
    caller: Collectives[Any],
    call: Description,
    x: object,
    out: object,
    sent: Table,
    root: Root,
    how: Choice,
) -> object:
    """The `out` of a scatter or a scatterv."""
    sends, receives = (side.held for side in call.sides)
    message = []
    if sends:
        source = call.precheck(x, out, sent, how)
        count = call.sides[0].blocks
        rows = source.cut.counts if source.cut else rows_of(source.array) // count
        if receives and out is not None:
            call.call(x, out, how, sent=sent)
        message = [(_form(source.array), rows)]
    elif receives:
        call.precheck_output(out, how)
    heard = parcels.exchange(caller._helper(f"{call.name} sizes"), "bcast", message, root)
    if sends or not receives or out is not None:
        return out
    form, rows = heard[0]
    return _new(form, rows if isinstance(rows, int) else rows[caller._group.rank])


def across(caller: Collectives[Any], call: Description, x: object, out: object) -> object:
    """The `out` of an alltoall or an allgather between two groups, whose blocks may differ."""
    array = call.precheck(x, out, (None, None), None).array
    theirs = np.empty(call.sides[1].blocks, np.int64)
    ours = np.array([rows_of(array) // call.sides[0].blocks], np.int64)
    caller._helper(f"{call.name} sizes").allgather(ours, theirs)
    return _new(_form(array), int(theirs[0]) * len(theirs)) if out is None else out


def at_remote_root(
    caller: Collectives[Any], call: Description, x: object, out: object, root: Root
) -> object:
    """The `out` of a gather or a reduce between two groups, whose root has no data of its own."""
    sends, receives = (side.held for side in call.sides)
    if caller._exchanges:
        message = [_form(as_input(x))] if sends else []
        if receives:
            call.precheck_output(out, None)
        forms = parcels.exchange(caller._helper(f"{call.name} sizes"), "gather", message, root)
    else:
        forms = [_form(as_input(x))] if receives and out is None and x is not None else []
    if out is not None or not forms:
        return out
    return _new(forms[0], forms[0][1] * call.sides[1].blocks)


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
    target = as_output(result).reshape(-1) if style.flat else as_output(result)
    if target.dtype != share.dtype:
        raise TypeError(f"out has the dtype {target.dtype}, but x has {share.dtype}")
    if target.shape != share.shape:
        raise ValueError(f"out has the shape {target.shape}, but the result has {share.shape}")
    named = style._replace(label=style.label or "reduce_scatterv")
    call = Description(named, "allreduce").call(x if isinstance(x, list) else array, total, how, op)

    def keep_share(whole: object) -> object:
        if call.after:
            call.after(whole)
        target[...] = share
        return result

    return call._replace(after=keep_share)


Form = tuple[Any, int, tuple[int, ...]]
"""A dtype, a number of rows and the shape of one."""


def _form(array: Array) -> Form:
    dtype = array.dtype
    return (
        dtype.str if dtype.kind != "V" and dtype.isbuiltin == 1 else dtype,
        rows_of(array),
        array.shape[1:],
    )


def _new(form: Form, rows: int, allocate: Any = np.empty) -> Array:
    array: Array = allocate((rows, *form[2]), form[0])
    return array
