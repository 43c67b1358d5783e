"""Run a collective whose blocks are separate tensors, with no copy into one array."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ...engine.native import address_of
from ...runtime.calls import Call
from ...runtime.operators import resolve
from ...runtime.plans import Kind, lead_side, plan_for
from ...schedule import Setting
from .transfer import Transfer

# The sign of the shift at which a rank's input and its own block of the output are one.
_IN_PLACE = {"allgather": 1, "gather": 1, "reduce_scatter": -1, "scatter": -1}


class _Layout(NamedTuple):
    shift: int | None
    overlaps: bool
    """Whether an output shares memory with another block, other than by `shift`."""
    size_class: int


def start(
    transfer: Transfer,
    name: str,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    root: int = 0,
    op: np.ufunc | None = None,
) -> None:
    """`inputs` and `outputs` have a tensor for each block, and may overlap in any way."""
    caller, steps = transfer.caller, len(transfer.after)
    group = caller._group
    sources, targets = tuple(map(transfer.read, inputs)), tuple(map(transfer.write, outputs))
    blocks = sources + targets
    dtype = blocks[0].dtype
    spans = []
    for block in blocks:
        if block.dtype != dtype:
            raise TypeError(f"the tensors must have one dtype, but have {dtype} and {block.dtype}")
        spans.append((address_of(block), block.nbytes))

    shift, overlaps, size_class = _layout(
        name, group.setting, group.rank, len(sources), tuple(spans)
    )
    if overlaps:
        del transfer.after[steps:]
        targets = tuple(transfer.write(output, staged=True) for output in outputs)
    setting, label = group.rooted_at(root) if root else group.setting, caller._style.label or name
    operator = None if op is None else resolve(op, dtype)
    kind = name, label, setting, False, dtype, (), operator, None, shift, size_class
    plan = group.plans.get(kind) or plan_for(group, Kind(*kind))
    transfer.requests.append(caller._run(Call(plan, (sources, None, None, targets, None, None))))


@lru_cache(maxsize=256)
def _layout(
    name: str, setting: Setting, rank: int, inputs: int, spans: tuple[tuple[int, int], ...]
) -> _Layout:
    """`spans` are the addresses and bytes of this many inputs, and then of the outputs."""
    size_class = -1
    if (lead := lead_side(name, setting)) >= 0:
        leading = spans[inputs:] if lead else spans[:inputs]
        size_class = (sum(length for _, length in leading) // len(leading)).bit_length()
    blocks = [(*span, index >= inputs) for index, span in enumerate(spans)]
    shift, sign = None, _IN_PLACE.get(name.removesuffix("v"))
    if sign and 0 < inputs < len(spans):
        source, target = (0, 1 + rank) if sign > 0 else (rank, inputs)
        if spans[source] == spans[target] and spans[source][1]:
            shift = sign * rank
            del blocks[source]
    used = written = 0
    for begin, length, is_output in sorted(block for block in blocks if block[1]):
        if begin < (used if is_output else written):
            return _Layout(None, True, size_class)
        used = max(used, begin + length)
        written = begin + length if is_output else written
    return _Layout(shift, False, size_class)
