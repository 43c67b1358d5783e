"""`reduce_scatterv` between two groups."""

from __future__ import annotations

from typing import Any

import numpy as np

from .arrays import Counts, as_input, as_output, cut
from .calls import Call, Choice, Description
from .operands import Style, check_alike
from .operators import OpLike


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
