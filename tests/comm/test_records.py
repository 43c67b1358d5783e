"""Records whose dtype says less than it seems to: views of some fields, and renamed fields."""

import numpy as np
import pytest
from scenarios import MODES, call

from roundel import MismatchError

WITH_GAPS = [
    np.dtype([("x", "f8"), ("own", "f8"), ("z", "f8")]),
    np.dtype([("x", "i4"), ("z", "i4"), ("own", "i4")]),
    np.dtype([("x", "i4"), ("own", "i4"), ("z", "f8")]),  # where padding could be
    np.dtype([("x", "i4"), ("own", "i4"), ("z", "f8")], align=True),
]


def some_fields(comm, dtype, mode):
    rank, other, grid = comm.rank, 1 - comm.rank, comm.grid(2, periodic=True)

    def records(value):
        whole = np.zeros(4, dtype)
        whole["x"], whole["own"], whole["z"] = value, 100 + value, -value
        return whole

    def halo(out):
        return call(grid, mode, "halo", out)

    def message(out):
        sending = comm.nonblocking.send(x, other)
        return call(comm, mode, "recv", out, other), sending.wait()

    x = records(10 + rank)[["x", "z"]]
    cases = [
        (lambda out: call(comm, mode, "bcast", out), [0] * 4),
        (lambda out: call(comm, mode, "allreduce", x, out), [21] * 4),
        (lambda out: call(comm, mode, "allreduce", out, out), [1] * 4),
        (lambda out: call(comm, mode, "alltoall", x, out), [10, 10, 11, 11]),
        (lambda out: call(comm, mode, "allgatherv", x[:2], out, counts=[2, 2]), [10, 10, 11, 11]),
        (lambda out: message(out)[0], [10 + other] * 4),
        (halo, [other, rank, rank, other]),
    ]
    for fill, expected in cases:
        for whole in records(rank), np.zeros(4 * dtype.itemsize, np.uint8).view(dtype):
            out = whole[["x", "z"]]
            fill(out.copy())  # which has the same dtype, and nothing in its gaps
            for _ in range(2):
                whole[:] = records(rank)
                assert fill(out) is out
                assert out.tolist() == [(value, -value) for value in expected]
                assert whole["own"].tolist() == [100 + rank] * 4


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", WITH_GAPS, ids=range(len(WITH_GAPS)))
def test_only_the_fields_of_a_view_are_written(ranks, dtype, mode):
    ranks(2, some_fields, dtype, mode)


def renamed(comm):
    x, other = np.zeros(2, [("a", "f8"), ("b", "f8")]), 1 - comm.rank
    for names in ("a", "b"), ("b", "a"), ("c", "d"), ("a", "b"):
        x.dtype.names = names
        for _ in range(3):
            assert comm.sendrecv(x, other, None, other).dtype.names == names
            comm.allgather(x)
    if comm.rank:
        x.dtype.names = "b", "a"
    with pytest.raises(MismatchError):
        comm.allgather(x)


def test_fields_that_are_renamed_between_calls(ranks):
    ranks(2, renamed)
