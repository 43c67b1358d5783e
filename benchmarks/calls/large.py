"""Large calls that make their own result, and transposes of shared arrays."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .call import RANKS, Call, Names
from .patterns import transpose


def _exchanged(v: Names) -> np.ndarray:
    return np.concatenate([np.split(x, RANKS)[v.rank] for x in v.inputs])


def _without_out(name: str, mebibytes: int) -> Call:
    blocks, expected = (RANKS, _exchanged) if name == "alltoall" else (1, lambda v: sum(v.inputs))
    return Call(
        f"{name} with no out, {mebibytes} MiB",
        f"out = comm.{name}(x)",
        expected,
        rivals=[f"out = np.empty_like(x); comm.{name.capitalize()}(x, out)"],
        blocks=(blocks, blocks),
        length=mebibytes << 18,
        rewrites=True,
        yardstick=Call("the call with `out`", f"comm.{name}(x, out)", expected),
    )


def _of_shared_arrays(call: Call) -> Call:
    return replace(call, name=f"{call.name}, shared", shares=True, yardstick=None)


CALLS = [
    *(_without_out(name, size) for name in ("alltoall", "allreduce") for size in (1, 16, 64)),
    replace(transpose(256, 1, 0), yardstick=None),
    *(_of_shared_arrays(transpose(side, 1, 0)) for side in (32, 64, 128, 256)),
]
