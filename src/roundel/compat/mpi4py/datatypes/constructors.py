"""The typemap that each datatype constructor makes from its arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..base import constants
from ..base.constants import DISTRIBUTE_BLOCK, DISTRIBUTE_CYCLIC, DISTRIBUTE_NONE, ORDER_C, ORDER_F
from ..base.errors import error
from .typemaps import TypeMap, record


def contiguous(old: TypeMap, count: int) -> TypeMap:
    _check_counts(count)
    return old.repeated(count)


def vector(old: TypeMap, count: int, blocklength: int, stride: int) -> TypeMap:
    _check_counts(count, blocklength)
    return old.repeated(blocklength).repeated(count if blocklength else 0, stride * old.extent)


def hvector(old: TypeMap, count: int, blocklength: int, stride: int) -> TypeMap:
    _check_counts(count, blocklength)
    made = old.repeated(blocklength).repeated(count if blocklength else 0, stride)
    return replace(made, by_address=True)


def indexed(old: TypeMap, blocklengths: list[int], displacements: list[int]) -> TypeMap:
    return _placed(old, blocklengths, displacements, old.extent)


def hindexed(old: TypeMap, blocklengths: list[int], displacements: list[int]) -> TypeMap:
    return replace(_placed(old, blocklengths, displacements, 1), by_address=True)


def _placed(old: TypeMap, blocklengths: list[int], displacements: list[int], unit: int) -> TypeMap:
    """NumPy works out the offsets in 64 bits, where too large a one would silently wrap."""
    _check_counts(min(blocklengths, default=0))
    farthest = max(map(abs, displacements), default=0) * abs(unit)
    if farthest + sum(blocklengths) * max(abs(old.extent), old.size) >= 2**62:
        raise error(constants.ERR_ARG, "this datatype would reach beyond any address")
    return old.placed(np.array(blocklengths, int), np.array(displacements, int) * unit)


def indexed_block(old: TypeMap, blocklength: int, displacements: list[int]) -> TypeMap:
    return indexed(old, [blocklength] * len(displacements), displacements)


def hindexed_block(old: TypeMap, blocklength: int, displacements: list[int]) -> TypeMap:
    return hindexed(old, [blocklength] * len(displacements), displacements)


def struct(blocklengths: list[int], displacements: list[int], typemaps: list[TypeMap]) -> TypeMap:
    _check_counts(*blocklengths)
    if len(set(typemaps)) == 1:  # as in MPICH, no padding then, which would undo a resizing
        return hindexed(typemaps[0], blocklengths, displacements)
    fields = zip(typemaps, blocklengths, displacements, strict=True)
    return record([old.repeated(count).shifted(offset) for old, count, offset in fields if count])


def subarray(
    old: TypeMap, sizes: list[int], subsizes: list[int], starts: list[int], order: int
) -> TypeMap:
    made, stride = old, old.extent
    for axis in _fastest_first(len(sizes), order):
        size, count, start = sizes[axis], subsizes[axis], starts[axis]
        if min(count, start) < 0 or start + count > size:
            cause = f"{count} elements from {start} on don't fit axis {axis}, which has {size}"
            raise error(constants.ERR_ARG, cause)
        made = made.repeated(count, stride).shifted(start * stride)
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
    if not 0 <= rank < size or math.prod(psizes) != size or min(psizes, default=1) < 1:
        raise error(constants.ERR_ARG, f"rank {rank} of {size} is not in a grid of {psizes}")
    coords = np.unravel_index(rank, psizes)
    made = old
    for axis in _fastest_first(len(gsizes), order):
        length, ranks = gsizes[axis], psizes[axis]
        block = _block_length(length, ranks, distribs[axis], dargs[axis])
        starts = np.arange(coords[axis] * block, length, ranks * block)
        share = made.placed(np.minimum(block, length - starts), starts * made.extent)
        made = share.resized(0, length * made.extent)
    return made


def _block_length(length: int, ranks: int, distribution: int, given: int) -> int:
    least = max(-(-length // ranks), 1)
    default = given == constants.DISTRIBUTE_DFLT_DARG
    if distribution == DISTRIBUTE_NONE and ranks == 1:
        return least
    if distribution == DISTRIBUTE_BLOCK and (default or given >= least):
        return least if default else given
    if distribution == DISTRIBUTE_CYCLIC and (default or given > 0):
        return 1 if default else given
    raise error(constants.ERR_ARG, f"that distribution can't deal {length} out to {ranks} ranks")


def _fastest_first(axes: int, order: int) -> range:
    if order not in (ORDER_C, ORDER_F):
        raise error(constants.ERR_ARG, f"order must be ORDER_C or ORDER_F, not {order}")
    return range(axes)[:: -1 if order == ORDER_C else 1]


def _check_counts(*counts: int) -> None:
    if min(counts, default=0) < 0:
        raise error(constants.ERR_COUNT, f"a datatype can't have the count {min(counts)}")


FROM_ONE_TYPE: dict[str, Callable[..., TypeMap]] = {
    "DUP": lambda old: old,
    "CONTIGUOUS": contiguous,
    "VECTOR": vector,
    "HVECTOR": hvector,
    "INDEXED": indexed,
    "HINDEXED": hindexed,
    "INDEXED_BLOCK": indexed_block,
    "HINDEXED_BLOCK": hindexed_block,
    "SUBARRAY": subarray,
    "DARRAY": darray,
    "RESIZED": TypeMap.resized,
}
