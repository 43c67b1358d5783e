"""`reduce_scatterv` on arrays between two groups."""

from __future__ import annotations

from typing import Any

import numpy as np

from .array_calls import ArrayCall
from .arrays import Counts, as_input, as_output, cut
from .calls import Call, Mode
from .group import Group
from .operands import check_alike
from .operators import OpLike
from .plans import Choice


def reduce_scatterv_across(
    group: Group, mode: Mode, x: object, counts: Counts, out: Any, op: OpLike, how: Choice
) -> Call:
    """As in MPI, `counts` are those of this rank's own group, which the other group doesn't know.

    So the groups swap their whole reductions, and each rank keeps its rows.
    """
    array = np.atleast_1d(as_input(x))
    blocks = cut(counts, None, len(group.local), ("counts", "displs"))
    if blocks.end != len(array):
        raise ValueError(f"counts add up to {blocks.end}, but x has {len(array)} rows")
    total = np.empty(array.shape, array.dtype)
    own = total[blocks.displs[group.rank] :][: blocks.counts[group.rank]]
    result = np.empty_like(own) if out is None else out
    target = np.atleast_1d(as_output(result))
    check_alike(target, own)
    if len(target) != len(own):
        raise ValueError(f"out has the shape {target.shape}, but reduce_scatterv gives {own.shape}")
    whole = ArrayCall(group, "allreduce", mode, label="reduce_scatterv")
    call = whole.call(x if isinstance(x, list) else array, total, how, op)

    def keep_own_rows(_: object) -> object:
        target[...] = own
        return result

    return call._replace(after=(*call.after, keep_own_rows))
