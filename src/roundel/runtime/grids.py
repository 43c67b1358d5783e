"""Check the arguments of a grid, and describe the exchange of its ghost layers."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

import numpy as np

from ..algorithms import halo
from ..algorithms.parts.lattice import Lattice, fill_evenly
from ..engine.native import Plan, Program
from ..schedule import Setting, flatten
from .arrays import as_output, dtype_name
from .axes import Shape, whole_number
from .calls import TARGET, Arguments, Call, Cutting, Exchange, Gives, Mode, Side
from .group import Group
from .plans import kept
from .signatures import Signature

Numbers: TypeAlias = "SupportsIndex | Iterable[SupportsIndex]"
_Box = tuple[slice, ...]

_MOST_AXES = 64  # as NumPy's arrays
_MOST_GHOSTED_AXES = 10
"""Each triples the blocks of a halo, and the time to write its schedule."""


def lattice_of(shape: Numbers, periodic: bool | Iterable[bool], ranks: int) -> Lattice:
    lengths = _numbers(shape, "shape", 1)
    if not 0 < len(lengths) <= _MOST_AXES or any(n < 1 and n != -1 for n in lengths):
        raise ValueError(
            f"shape must have 1 to {_MOST_AXES} lengths, each positive or -1, but is {lengths}"
        )
    filled = fill_evenly([max(length, 0) for length in lengths], ranks)
    if filled is None:
        raise ValueError(
            f"{ranks} rank{'s' * (ranks > 1)} can't make a grid of the shape {lengths}"
        )
    flags = tuple(periodic) if np.iterable(periodic) else (periodic,) * len(filled)
    if not all(isinstance(flag, int | np.integer | np.bool_) and flag in (0, 1) for flag in flags):
        raise TypeError(f"periodic must be True or False, or one for each axis, not {periodic!r}")
    _check_one_each(flags, "periodic", len(filled))
    return Lattice(filled, tuple(map(bool, flags)))


def slices(lattice: Lattice, rank: int, shape: Numbers) -> tuple[slice, ...]:
    lengths, axes = _numbers(shape, "shape", 1), len(lattice.shape)
    if len(lengths) < axes or min(lengths) < 0:
        raise ValueError(
            f"shape needs a length of 0 or more for each axis of the grid {lattice.shape}, "
            f"but is {lengths}"
        )
    found = []
    for length, parts, at in zip(lengths, lattice.shape, lattice.coords(rank), strict=False):
        each, longer = divmod(length, parts)
        found.append(slice(at * each + min(at, longer), (at + 1) * each + min(at + 1, longer)))
    return (*found, *(slice(0, length) for length in lengths[axes:]))


def describe_halo(group: Group, mode: Mode, lattice: Lattice, x: object, width: Numbers) -> Call:
    array, widths = as_output(x, "x", "halo fills it in place"), _widths(width, lattice)
    _check_shape(array.shape, lattice, widths)
    edges, ghosts = (
        Side(
            TARGET, len(boxes), Cutting.BOXES, writes, views=(array, *map(array.__getitem__, boxes))
        )
        for writes, boxes in zip(
            (False, True), _boxes(lattice, group.rank, widths, array.shape), strict=True
        )
    )
    # All ranks are equally long on an axis that isn't split.
    splits = (*lattice.shape, *[1] * array.ndim)
    shape = ", ".join(
        ":" if parts > 1 else str(n) for n, parts in zip(array.shape, splits, strict=False)
    )
    kind = _HaloKind(mode is Mode.PERSISTENT, lattice, widths, array.dtype, shape)
    after = () if x is array else (lambda _: x,)
    # The engine knows a width by its value or its identity, and a list's entries may change.
    lasts = all(
        isinstance(n, int | np.integer) for n in (width if type(width) is tuple else [width])
    )
    exchange = Exchange(kind.plan, edges, ghosts)
    return Call(
        exchange, Arguments(target=array), mode, Gives.TARGET, lasts and not after, after=after
    )


class _HaloKind(NamedTuple):
    persistent: bool
    lattice: Lattice
    widths: tuple[int, ...]
    dtype: np.dtype[Any]
    shape: str

    def plan(self, group: Group, size_class: int, shift: int | None) -> Plan:
        plan: Plan = kept(group, _plan, self)
        return plan


def _plan(group: Group, kind: _HaloKind) -> Plan:
    widths = kind.widths
    signature = Signature(
        "halo",
        "persistent." * kind.persistent,
        options=f"width={widths if len(set(widths)) > 1 else widths[0]}",
        row_shape=kind.shape,
        dtype=dtype_name(kind.dtype),
    )
    return Plan(_program(kind.lattice, tuple(map(bool, widths)), group.rank), *signature.packed())


@lru_cache(maxsize=64)
def _program(lattice: Lattice, ghosted: tuple[bool, ...], rank: int) -> Program:
    setting = Setting(math.prod(lattice.shape))
    return Program(flatten(halo.exchange(lattice, ghosted).schedule(setting, rank)))


@lru_cache(maxsize=64)
def _boxes(lattice: Lattice, rank: int, widths: tuple[int, ...], shape: Shape) -> list[list[_Box]]:
    """The cells that the neighbours get, and the ghost cells."""
    patches = halo.patches(lattice, tuple(map(bool, widths)), rank)
    return [[_box(shape, patch, widths, ghosts) for patch in patches] for ghosts in (False, True)]


def _box(shape: Shape, patch: halo.Patch, widths: tuple[int, ...], ghosts: bool) -> _Box:
    cuts = []
    for axis, (step, width) in enumerate(zip(patch.direction, widths, strict=True)):
        start, stop = width, shape[axis] - width
        if step:
            start = (start if step < 0 else stop - width) + step * width * ghosts
            stop = start + width
        elif axis in patch.pinned:
            stop = min(start + 1, stop)
        elif axis == patch.clipped:
            start += 1
        cuts.append(slice(start, stop))
    return tuple(cuts)


def _widths(width: Numbers, lattice: Lattice) -> tuple[int, ...]:
    widths = _numbers(width, "width", len(lattice.shape))
    _check_one_each(widths, "width", len(lattice.shape))
    if min(widths) < 0:
        raise ValueError(f"width must be 0 or more, not {min(widths)}")
    axes = zip(widths, *lattice, strict=True)
    ghosted = sum(bool(each) and (ranks > 1 or wraps) for each, ranks, wraps in axes)
    if ghosted > _MOST_GHOSTED_AXES:
        raise ValueError(
            f"halo fills ghost layers on at most {_MOST_GHOSTED_AXES} axes, not {ghosted}; "
            "give the others a width of 0"
        )
    return widths


def _check_shape(shape: Shape, lattice: Lattice, widths: tuple[int, ...]) -> None:
    if len(shape) < len(widths):
        raise ValueError(
            f"x has the shape {shape}, but needs an axis for each of the grid {lattice.shape}"
        )
    for axis, width in enumerate(widths):
        if shape[axis] < 3 * width:
            raise ValueError(
                f"this rank's part is thinner than the width {width}: x has the shape {shape}, "
                f"which leaves {max(shape[axis] - 2 * width, 0)} between the ghost layers of axis "
                f"{axis}. Use a smaller width, or fewer ranks on that axis."
            )


def _numbers(given: Any, name: str, repeats: int) -> tuple[int, ...]:
    if type(given) in (dict, set, frozenset) or not np.iterable(given):
        return (whole_number(given, name),) * repeats
    return tuple(whole_number(number, f"each entry of {name}") for number in given)


def _check_one_each(entries: tuple[object, ...], name: str, axes: int) -> None:
    if len(entries) != axes:
        raise ValueError(f"{name} has {len(entries)} entries, but needs {axes}: one for each axis")
