"""Other libraries' arrays on the host give the right answer, or are refused by name."""

import collections
import importlib.util
import warnings
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scenarios import MODES, call, raises, run

from roundel import MPI, MismatchWarning


def needs(*modules):
    lacking = [name for name in modules if not importlib.util.find_spec(name)]
    return pytest.mark.skipif(bool(lacking), reason=f"needs {', '.join(lacking)}")


class Growing:
    """It has new memory after each change, as a column with copy-on-write has."""

    def __init__(self, values):
        self._array = np.array(values)

    def __array__(self, dtype=None, copy=None):
        return np.array(self._array, copy=copy)

    def __setitem__(self, index, value):
        self._array = self._array.copy()
        self._array[index] = value


def read_at_each_start(comm, makers):
    rank, other = comm.rank, 1 - comm.rank
    for make in makers:
        x = make([rank, 5])
        total, spread = comm.persistent.allreduce(x), comm.persistent.bcast(x, root=1)
        swap = comm.persistent.sendrecv(x, other, np.empty(2, int), other)
        for turn in range(1, 3):
            x[0] = 10 * turn + rank
            assert total.start().wait().tolist() == [20 * turn + 1, 10]
            assert spread.start().wait().tolist() == [10 * turn + 1, 5]
            assert swap.start().wait().tolist() == [10 * turn + other, 5]
        assert np.asarray(x).tolist() == [20 + rank, 5]
    x = collections.deque([1])
    request = comm.persistent.allreduce(x)
    x.append(2)
    with raises(ValueError, "had the shape (1,)"):
        request.start()


def test_mutable_sequences_are_read_at_each_start(ranks):
    ranks(2, read_at_each_start, [collections.deque, collections.UserList, Growing])


def resizing(comm):
    world = MPI.COMM_SELF
    for make in [
        comm.persistent.allreduce,
        lambda x: comm.persistent.allgather(np.ones(2), x[::2]),
        lambda x: comm.persistent.recv(x, 0),
        lambda x: world.Allreduce_init([x, MPI.DOUBLE], np.ones(4)),
        lambda x: world.Allgatherv_init(np.ones(4), [x, [4], "d"]),
        lambda x: world.Recv_init(x, 0),
    ] * 2:
        request = make(x := np.ones(4))
        with raises(ValueError, "cannot resize"):
            x.resize(2**20, refcheck=False)
        request.Free() if isinstance(request, MPI.Prequest) else request.close()
        x.resize(2**20, refcheck=False)


def test_an_array_keeps_its_memory_while_a_persistent_request_has_it(ranks):
    ranks(1, resizing)


def masks(comm):
    masked = np.ma.array([1.0, 2.0], mask=[0, 1])
    lazy = type("Variable", (), {"__array__": lambda self, dtype=None, copy=None: masked})()
    for mode in MODES:
        for x in masked, [masked, masked], lazy:
            with raises(TypeError, "x is a masked array"):
                call(comm, mode, "allreduce", x)
        with raises(TypeError, "out is a masked array"):
            call(comm, mode, "allreduce", np.ones(2), masked)
    for _ in range(2):  # as mpi4py does, the stand-in takes the data
        with pytest.warns(MismatchWarning, match="masked array"):
            MPI.COMM_SELF.Allreduce(masked, out := np.empty(2))
        assert out.tolist() == [1, 2]
    with warnings.catch_warnings(action="error"):
        MPI.COMM_SELF.Allreduce(np.ma.array([1.0, 2.0]), out)


def test_a_mask_is_never_dropped_in_silence(ranks):
    ranks(1, masks)


def immutable_bytes(comm):
    for mode in MODES:
        x = bytes([comm.rank] * 3)
        result = call(comm, mode, "bcast", x, root=1)
        assert (bytes(result), x) == (b"\1\1\1", bytes([comm.rank] * 3))
        assert (result is x) == (comm.rank == 1)
    halves = np.full(3, 1.5, ml_dtypes.bfloat16)
    MPI.COMM_WORLD.Allreduce([halves.copy(), 2], [halves, 2])
    assert halves.tolist() == [3, 3, 1.5]


def test_bcast_of_bytes_gives_a_new_array(ranks):
    ranks(2, immutable_bytes)


@contextmanager
def warns_of(text):
    with pytest.warns(MismatchWarning, match=text):
        yield


def columns(comm):
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    values, whole = [2**53 + 1, None], [2**53 + 1, 2]
    makers = [
        pl.Series,
        lambda v: pl.DataFrame({"a": v}),
        pa.array,
        lambda v: pa.chunked_array([v[:1], v[1:]], pa.int64()),
        lambda v: pa.table({"a": v}),
        lambda v: pd.array(v, "Int64"),
        lambda v: pd.Series(v, dtype="int64[pyarrow]"),
        lambda v: pd.DataFrame({"a": pd.array(v, "Int64")}),
    ]
    for mode in MODES:
        for make in makers:
            with warns_of("x has 1 null,"):
                assert np.isnan(call(comm, mode, "allgather", make(values))).sum() == 2
            with warnings.catch_warnings(action="error"):
                assert call(comm, mode, "allgather", make(whole)).ravel().tolist() == whole * 2
        with warnings.catch_warnings(action="error"):
            for x in pd.Series([np.nan]), pl.Series([np.nan]), pa.array([np.nan]):
                assert np.isnan(call(comm, mode, "allreduce", x)).all()
        with raises(TypeError, "x has 1 null"):
            call(comm, mode, "allreduce", pa.array([True, None]))
        flags = pa.array([comm.rank == 1, False])
        assert call(comm, mode, "allreduce", flags, op=np.logical_or).tolist() == [True, False]
        for x in flags, pa.array([comm.rank, 0]), pl.Series([comm.rank, 0]):
            assert np.asarray(call(comm, mode, "bcast", x, root=1)).tolist() == [1, 0]
            assert np.asarray(x).tolist() == [comm.rank, 0]
        with raises(TypeError, "out must be an array"):
            call(comm, mode, "allreduce", flags, flags)
    read_at_each_start(comm, [pd.Series, pl.Series])


@pytest.mark.slow
@needs("pandas", "polars", "pyarrow")
def test_columns():
    run(columns, 2)


def jax_arrays(comm):
    import jax
    import jax.numpy as jnp

    for dtype in jnp.bfloat16, jnp.float32, jnp.float8_e4m3fn:
        x = jnp.full(3, comm.rank + 1, dtype)
        for mode in MODES * 2:
            assert_array_equal(call(comm, mode, "allreduce", x), np.full(3, 3, dtype), strict=True)
            result = call(comm, mode, "bcast", x, root=1)
            assert isinstance(result, jax.Array) and result.dtype == dtype
            assert (result.tolist(), x.tolist()) == ([2] * 3, [comm.rank + 1] * 3)
            with raises((TypeError, ValueError), "out"):
                call(comm, mode, "allreduce", x, x)
        filled = comm.grid((2,)).halo(x)
        assert isinstance(filled, jax.Array) and x.tolist() == [comm.rank + 1] * 3
        assert filled.tolist() == [1, comm.rank + 1, 2]
        MPI.COMM_WORLD.Allreduce(x, out := np.empty(3, dtype))
        assert out.tolist() == [3] * 3
        with raises(BufferError, "read-only"):
            MPI.COMM_WORLD.Allreduce(out, x)
    x.delete()
    with raises((TypeError, RuntimeError), "deleted"):
        comm.allreduce(x)


@pytest.mark.slow
@needs("jax")
def test_jax():
    run(jax_arrays, 2)
