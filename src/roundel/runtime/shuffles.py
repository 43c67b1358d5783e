"""Describe a shuffle: an alltoallv of several arrays at once, with a destination for each row."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .arrays import Array, as_input, dtype_name, native
from .calls import SOURCE, TARGET, Arguments, Call, Cutting, Gives, Mode, Side
from .group import Group
from .part import Part
from .sizes import CountExchange


def describe(group: Group, dest: object, arrays: Sequence[object]) -> Call:
    ranks = _destinations(dest, group)
    columns = [as_input(array, f"array {index}") for index, array in enumerate(arrays)]
    for index, column in enumerate(columns):
        if column.shape[:1] != ranks.shape:
            raise ValueError(
                f"dest has {len(ranks)} entries, one for each row, "
                f"but array {index} has the shape {column.shape}"
            )
    part = Part(group, "alltoallv", Mode.BLOCKING, label="shuffle")
    part.operands = ", ".join(map(_shown, columns)) or "no arrays"
    count = len(group.partners)
    exchange = part.exchange()._replace(
        source=Side(SOURCE, count, Cutting.SHUFFLED),
        target=Side(TARGET, count, Cutting.SHUFFLED, True),
        shifts=(),
        ask_counts=CountExchange(part).ask,
    )
    return Call(exchange, Arguments((ranks, *columns)), part.mode, Gives.TARGET, repeats=True)


def _destinations(dest: object, group: Group) -> Array:
    ranks, count = as_input(dest, "dest"), len(group.partners)
    if ranks.ndim != 1:
        raise ValueError(
            f"dest needs a rank for each row, and so can't have the shape {ranks.shape}"
        )
    if ranks.dtype.kind not in "iub":
        if len(ranks):
            raise TypeError(f"dest must hold whole numbers, not {ranks.dtype}")
        return np.empty(0, int)
    if ranks.dtype.kind == "b":
        ranks = ranks.view(np.uint8) != 0
    if len(ranks) and not 0 <= int(ranks.min()) <= int(ranks.max()) < count:
        row = int(np.argmax((ranks < 0) | (ranks >= count)))
        whose = "the other group's" if group.inter else "the"
        raise ValueError(
            f"dest[{row}] is {ranks[row]}, so row {row} has nowhere to go: "
            f"{whose} ranks are 0 to {count - 1}"
        )
    return ranks.astype(native(ranks.dtype), copy=False)


def _shown(column: Array) -> str:
    return f"{dtype_name(column.dtype)}[{', '.join([':', *map(str, column.shape[1:])])}]"
