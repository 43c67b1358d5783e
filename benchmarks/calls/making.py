"""Making and freeing communicators and datatypes, on `roundel.MPI` and on mpi4py.

After each batch one more is made, and checked by using it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from . import parts
from .call import Call, Names

SIDE = 512
"""The datatypes describe parts of a square float32 array with this side."""
_PACK = "end = made.Pack(x[: made.extent // 4], out, 0, comm)"


def _communicator(name: str, making: str, expected: Callable[[Names], Any]) -> Call:
    trial = f"made = {making}; made.Allgather(x, out); made.Free()"
    return Call(f"{name}, Free", f"{making}.Free()", expected, blocks=(1, 2), length=2, trial=trial)


def _datatype(name: str, making: str, part: Callable[[Any, int], Any]) -> Call:
    """`part` picks from the square what the type covers on a rank."""
    return Call(
        f"{name}, Commit, Free",
        f"{making}.Commit().Free()",
        lambda v: part(v.inputs[v.rank].reshape(SIDE, SIDE), v.rank).ravel(),
        length=SIDE * SIDE,
        trial=f"made = {making}.Commit(); {_PACK}; made.Free()",
        result="out[: end // 4]",
    )


CALLS = [
    _communicator("Dup", "comm.Dup()", parts.joined),
    _communicator("Split", "comm.Split(0, peer)", lambda v: np.concatenate(v.inputs[::-1])),
    _communicator("Create_cart", "comm.Create_cart([2, 1], periods=[True, False])", parts.joined),
    _datatype("Create_contiguous", f"MPI.FLOAT.Create_contiguous({SIDE})", lambda a, _: a[0]),
    _datatype("Create_vector", f"MPI.FLOAT.Create_vector({SIDE}, 1, {SIDE})", lambda a, _: a[:, 0]),
    _datatype(
        "Create_subarray",
        f"MPI.FLOAT.Create_subarray([{SIDE}, {SIDE}], [200, 100], [8, 16])",
        lambda a, _: a[8:208, 16:116],
    ),
    _datatype(
        "Create_struct",
        "MPI.Datatype.Create_struct([3, 1, 2], [0, 16, 24], [MPI.FLOAT, MPI.INT, MPI.DOUBLE])",
        lambda a, _: a[0, [0, 1, 2, 4, 6, 7, 8, 9]],
    ),
    _datatype(
        "Create_darray",
        f"MPI.FLOAT.Create_darray(2, rank, [{SIDE}, {SIDE}], [MPI.DISTRIBUTE_CYCLIC] * 2, "
        "[8, 8], [1, 2])",
        lambda a, rank: a.reshape(SIDE, -1, 2, 8)[:, :, rank],
    ),
]
