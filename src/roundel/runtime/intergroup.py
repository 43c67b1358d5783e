"""`reduce_scatterv` on arrays between two groups."""

from __future__ import annotations

from typing import Any

import numpy as np

from .array_calls import ArrayCall
from .arrays import Counts, as_input, as_output, cut
from .axes import counted_from_start, whole_number
from .calls import Call, Mode
from .group import Group
from .operands import check_alike
from .operators import OpLike
from .plans import Choice


def reduce_scatterv_across(
    group: Group,
    mode: Mode,
    x: object,
    counts: Counts,
    out: Any,
    op: OpLike,
    axis: int,
    how: Choice,
) -> Call:
    """As in MPI, `counts` are those of this rank's own group, which the other group doesn't know.

    So the groups swap their whole reductions, and each rank keeps its rows.
    """
    array = np.atleast_1d(as_input(x))
    axis = counted_from_start(whole_number(axis, "axis"), array.ndim, "axis", "x")
    blocks = cut(counts, None, len(group.local), ("counts", "displs"))
    if blocks.end != array.shape[axis]:
        raise ValueError(f"counts add up to {blocks.end}, but x has {array.shape[axis]} rows")
    total = np.empty(array.shape, array.dtype)
    own = np.split(total, blocks.displs[1:], axis)[group.rank]
    result = np.empty(own.shape, own.dtype) if out is None else out
    target = np.atleast_1d(as_output(result))
    check_alike(target, own, axis)
    if target.shape != own.shape:
        raise ValueError(f"out has the shape {target.shape}, but reduce_scatterv gives {own.shape}")
    whole = ArrayCall(
        group, "allreduce", mode, label="reduce_scatterv" + f" along axis {axis}" * bool(axis)
    )
    call = whole.call(x if isinstance(x, list) else array, total, how, op)

    def keep_own_rows(_: object) -> object:
        target[...] = own
        return result

    return call._replace(after=(*call.after, keep_own_rows))
