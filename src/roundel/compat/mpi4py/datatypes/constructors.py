"""The type maps of the datatype constructors that take more than one step."""

from __future__ import annotations

import math

from ....engine.native import TypeMap, placed
from ..base.constants import (
    DISTRIBUTE_BLOCK,
    DISTRIBUTE_CYCLIC,
    DISTRIBUTE_DFLT_DARG,
    DISTRIBUTE_NONE,
    ERR_ARG,
    ORDER_C,
    ORDER_F,
)
from ..base.errors import error
from .typemaps import refusal


def vector(old: TypeMap, count: int, blocklength: int, stride: int) -> TypeMap:
    """The stride is in bytes."""
    if count < 0 or blocklength < 0:
        raise refusal([count, blocklength])
    block = old if blocklength == 1 else old.repeated(blocklength)
    return block.repeated(count if blocklength else 0, stride)


def subarray(
    old: TypeMap, sizes: list[int], subsizes: list[int], starts: list[int], order: int
) -> TypeMap:
    made, stride = old, old.extent
    for axis in _fastest_first(len(sizes), order):
        size, count, start = sizes[axis], subsizes[axis], starts[axis]
        if count < 0 or start < 0 or start + count > size:
            cause = f"{count} elements from {start} on don't fit axis {axis}, which has {size}"
            raise error(ERR_ARG, cause)
        made = made.repeated(count, stride, start * stride)
        stride *= size
    return made.resized(0, stride)


def darray(
    old: TypeMap,
    size: int,
    rank: int,
    gsizes: list[int],
    distribs: list[int],
    dargs: list[int],
    psizes: list[int],
    order: int,
) -> TypeMap:
    if not 0 <= rank < size or math.prod(psizes) != size or (psizes and min(psizes) < 1):
        raise error(ERR_ARG, f"rank {rank} of {size} is not in a grid of {psizes}")
    made, stride, seen = old, old.extent, 1
    for axis in _fastest_first(len(gsizes), order):
        length, ranks = gsizes[axis], psizes[axis]
        block = _block_length(length, ranks, distribs[axis], dargs[axis])
        # The grid is in C's order, whatever the array's.
        apart = seen if order == ORDER_C else size // (seen * ranks)
        first, step = rank // apart % ranks * block, ranks * block
        left = length - first if length > first else 0
        if ranks == 1 or left <= block:
            made = made.repeated(left, stride, first * stride)
        elif not 0 < left % step < block:
            made = made.repeated(block, stride)
            made = made.repeated(-(-left // step), step * stride, first * stride)
        else:  # the last block is short, which no axis of a layout can say
            starts = [*range(first, length, step)]
            lengths = [block] * (left // step) + [left % step]
            made = placed([made.resized(0, stride)] * len(starts), lengths, starts, stride)
        stride, seen = stride * length, seen * ranks
    return made.resized(0, stride) if gsizes else old


def _block_length(length: int, ranks: int, distribution: int, given: int) -> int:
    default = given == DISTRIBUTE_DFLT_DARG
    if distribution == DISTRIBUTE_CYCLIC and (default or given > 0):
        return 1 if default else given
    least = -(-length // ranks) if length > 0 else 1
    if distribution == DISTRIBUTE_NONE and ranks == 1:
        return least
    if distribution == DISTRIBUTE_BLOCK and (default or given >= least):
        return least if default else given
    raise error(ERR_ARG, f"that distribution can't deal {length} out to {ranks} ranks")


def _fastest_first(axes: int, order: int) -> range:
    if order == ORDER_C:
        return range(axes - 1, -1, -1)
    if order == ORDER_F:
        return range(axes)
    raise error(ERR_ARG, f"order must be ORDER_C or ORDER_F, not {order}")
