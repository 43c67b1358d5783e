"""Run a collective whose blocks are separate tensors, with no copy into one array."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ...comm.arrays import Array
from ...comm.calls import Call
from ...comm.operators import resolve
from ...comm.plans import Kind, lead_side, plan_for
from ...engine.native import address_of
from .transfer import Transfer

# The sign of the shift at which a rank's input and its own block of the output are one.
_IN_PLACE = {"allgather": 1, "gather": 1, "reduce_scatter": -1, "scatter": -1}


def start(
    transfer: Transfer,
    name: str,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    *,
    root: int = 0,
    op: np.ufunc | None = None,
) -> None:
    """`inputs` and `outputs` have a tensor for each block, and may overlap in any way."""
    caller = transfer.caller
    group = caller._group
    setting = group.rooted_at(root)
    steps = len(transfer.after)
    sources = tuple(map(transfer.read, inputs))
    targets = tuple(map(transfer.write, outputs))
    blocks = sources + targets
    dtype = blocks[0].dtype
    if any(block.dtype != dtype for block in blocks):
        found = dict.fromkeys(str(block.dtype) for block in blocks)
        raise TypeError(f"the tensors must have one dtype, but have {' and '.join(found)}")

    shift = _shift(name, group.rank, sources, targets)
    others = sources if shift is None else sources[: max(-shift, 0)] + sources[max(-shift, 0) + 1 :]
    if _overlap(others, targets):
        del transfer.after[steps:]
        targets, shift = tuple(transfer.write(output, staged=True) for output in outputs), None

    size_class = -1
    if (lead := lead_side(name, setting)) >= 0:
        leading = (sources, targets)[lead] or targets
        size_class = (sum(block.nbytes for block in leading) // len(leading)).bit_length()
    operator = op and resolve(op, dtype)
    label = caller._style.label or name
    kind = Kind(name, label, setting, False, dtype, (), operator, None, shift, size_class)
    call = Call(plan_for(group, kind), (sources, None, None, targets, None, None))
    transfer.requests.append(caller._run(call))


def _shift(
    name: str, rank: int, sources: tuple[Array, ...], targets: tuple[Array, ...]
) -> int | None:
    sign = _IN_PLACE.get(name.removesuffix("v"))
    if not (sign and sources and targets):
        return None
    source, target = (sources[0], targets[rank]) if sign > 0 else (sources[rank], targets[0])
    return sign * rank if source.size and address_of(source) == address_of(target) else None


def _overlap(sources: tuple[Array, ...], targets: tuple[Array, ...]) -> bool:
    """Whether a target shares memory with any other block."""
    spans = [
        (address_of(block), block.nbytes, index >= len(sources))
        for index, block in enumerate(sources + targets)
        if block.size
    ]
    used = written = 0
    for begin, length, is_target in sorted(spans):
        if begin < (used if is_target else written):
            return True
        used = max(used, begin + length)
        written = begin + length if is_target else written
    return False
