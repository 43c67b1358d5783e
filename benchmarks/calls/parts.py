"""Setups and expected results that the tables of calls share. The root is rank 0."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from .call import RANKS, Names


def out_on_root(v: Names) -> None:
    if v.rank:
        v.out = None


def x_on_root(v: Names) -> None:
    if v.rank:
        v.x = None


def one_buffer(v: Names) -> None:
    if v.rank == 0:
        v.out = v.x


def uneven(v: Names) -> None:
    """Two blocks' worth, cut unevenly. `part` and `out_part` are as long as this rank's share."""
    step = max(v.n // 4, 1)
    v.counts, v.displs = [v.n - step, v.n + step], [0, v.n - step]
    v.part, v.out_part = v.x[: v.counts[v.rank]], v.out[: v.counts[v.rank]]


def objects(v: Names) -> None:
    """`value`, and `values` with one for each rank: floats at 8 B, and otherwise arrays."""
    v.derive.append(_objects)


def _objects(v: Names) -> None:
    v.values = as_objects(v, v.x)
    v.value = v.values[0]


def as_objects(v: Names, x: Any) -> list[Any]:
    return [float(block[0]) if v.n <= 2 else block for block in x.reshape(-1, v.n)]


def settings(v: Names) -> None:
    v.derive.append(lambda v: setattr(v, "value", settings_of(v.x)))


def settings_of(x: Any) -> dict[str, Any]:
    return {"name": "run", "steps": int(x[0]), "rate": float(x[1]), "shape": (64, 64, 32)}


def clocks(v: Names) -> None:
    v.sleep, v.now = time.sleep, time.monotonic


BARRIER_TRIAL = """
for late in (0, 1):
    sleep(0.001 * (rank == late)); came = now()
    {}
    left = now(); out[late] = left >= slowest(came)
"""
"""Each rank comes late once, and the other must not have left by then."""


def held_back(v: Names) -> Any:
    return np.ones(RANKS, np.float32)


def on_root(expected: Any) -> Any:
    return lambda v: None if v.rank else expected(v)


def roots(v: Names) -> Any:
    return v.inputs[0]


def peers(v: Names) -> Any:
    return v.inputs[v.peer]


def total(v: Names) -> Any:
    return sum(v.inputs)


def prefix(v: Names) -> Any:
    return sum(v.inputs[: v.rank + 1])


def joined(v: Names) -> Any:
    return np.concatenate(v.inputs)


def joined_parts(v: Names) -> Any:
    return np.concatenate([x[:count] for x, count in zip(v.inputs, v.counts, strict=True)])


def block_of_root(v: Names) -> Any:
    return np.split(v.inputs[0], RANKS)[v.rank]


def part_of_root(v: Names) -> Any:
    return np.split(v.inputs[0], v.displs[1:])[v.rank]


def roots_value(v: Names) -> Any:
    return as_objects(v, v.inputs[0])[0]


def all_values(v: Names) -> Any:
    return [as_objects(v, x)[0] for x in v.inputs]


def total_value(v: Names) -> Any:
    return sum(all_values(v))


def value_from_root(v: Names) -> Any:
    return as_objects(v, v.inputs[0])[v.rank]
