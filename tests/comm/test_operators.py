"""What `op=` and `algorithm=` may be."""

import weakref
from functools import reduce

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import MODES, Trial
from programs import NUMBERS, values

import roundel

UFUNCS = [
    *(np.add, np.multiply, np.minimum, np.maximum, np.fmin, np.fmax, np.gcd, np.lcm),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.copysign, np.hypot, np.logaddexp),
    *(np.logical_and, np.logical_or, np.logical_xor),
]


def ufuncs(comm):
    tried = 0
    for dtype in [*NUMBERS, np.dtype(bool)]:
        pair = [values(dtype, (67,), rank) for rank in range(2)]
        if dtype.kind in "fc" or dtype == ml_dtypes.bfloat16:
            pair = [(array / 7).astype(dtype) for array in pair]
            pair[0][3], pair[1][5] = np.nan, -np.inf
        for ufunc in UFUNCS:
            try:
                with np.errstate(all="ignore"):
                    expected = ufunc(*pair)
                keeps_dtype = expected.dtype == dtype.newbyteorder("=")
                keeps_dtype |= ufunc.__name__.startswith("logical")
            except TypeError:  # NumPy has no such loop
                keeps_dtype = False
            if not keeps_dtype:
                assert ufunc not in UFUNCS[:4]
                with pytest.raises(TypeError, match=f"op={ufunc.__name__} (can't|turns)"):
                    comm.allreduce(pair[comm.rank], op=ufunc)
                continue
            result = comm.allreduce(pair[comm.rank], op=ufunc)
            assert result.dtype == dtype
            assert_array_equal(result.astype("G"), expected.astype("G"), f"{ufunc} on {dtype}")
            tried += 1
    return tried


def test_ufuncs_give_what_numpy_gives(ranks):
    assert min(ranks(2, ufuncs)) > 250


def names(comm):
    x = np.float32([comm.rank + 1, -4])
    results = [comm.allreduce(x, op=op).tolist() for op in ("sum", "prod", "min", "max", "mean")]
    wide = np.zeros((2, 2), ">f4")
    for _ in range(2):
        assert comm.scan(x, op="mean").tolist() == [1 + comm.rank / 2, -4]
        assert comm.reduce_scatter(np.resize(x, 3), op="mean") == [2, -4, 2][comm.rank]
    request = comm.persistent.allreduce(x.astype(">f4"), wide[:, 0], op="mean")
    for _ in range(2):
        request.start().wait()
        assert wide.tolist() == [[2, 0], [-4, 0]]
    return results


def test_names(ranks):
    assert ranks(3, names) == [[[6, -12], [6, -64], [1, -4], [3, -4], [2, -4]]] * 3


def functions(comm):
    def scaled_by(factor):
        return lambda a, b: factor * a + b

    assert comm.allreduce([comm.rank + 1], op=np.frompyfunc(lambda a, b: 10 * a + b, 2, 1)) == 12
    for factor in 10, 100:  # the same code, in a new function
        op = scaled_by(factor)
        assert comm.allreduce(comm.rank + 1, op=op) == factor + 2
        alive, op = weakref.ref(op), None
        assert alive() is None


def test_functions_are_neither_confused_nor_kept(ranks):
    ranks(2, functions)


def matrices(comm):
    stacks = [values(int, (6, 2, 2), rank) for rank in range(3)]
    mine, product = stacks[comm.rank], reduce(np.matmul, stacks)
    assert_array_equal(comm.allreduce(mine, op=np.matmul), product)
    assert_array_equal(comm.allreduce(mine[0], op=np.matmul), product[0])
    assert_array_equal(comm.reduce_scatter(mine, op=np.matmul), np.split(product, 3)[comm.rank])


def test_matmul_keeps_rank_order(ranks):
    ranks(3, matrices)


def whole_rows(comm):
    def longer(a, b):
        assert a.shape == b.shape == (len(a), 7)
        return np.where((a.sum(axis=1) >= b.sum(axis=1))[:, None], a, b)

    arrays = [values(float, (20_011, 7), rank) + rank / 100 for rank in range(3)]
    op = roundel.Op(longer, commutative=True)
    for algorithm in None, "ring":
        result = comm.allreduce(arrays[comm.rank], op=op, algorithm=algorithm)
        assert_array_equal(result, reduce(longer, arrays))


def test_a_function_gets_whole_rows(ranks):
    ranks(3, whole_rows)
    with pytest.raises(TypeError, match="Op takes a function"):
        roundel.Op("sum")


def ring_that_skips(steps):
    @roundel.algorithm("allgather")
    def ring(s):
        s.copy(s.input[0], s.output[s.rank])
        for step in range(s.size - 1 - steps):
            s.send(s.output[(s.rank - step) % s.size], (s.rank + 1) % s.size)
            s.recv(s.output[(s.rank - step - 1) % s.size], (s.rank - 1) % s.size)

    return ring


def own_algorithms(comm):
    right, wrong = ring_that_skips(0), ring_that_skips(1)
    for mode in MODES:
        for in_place in False, True:
            Trial(comm, "allgather", 5, in_place=in_place).run(mode, rounds=2, algorithm=right)
    for modes in (comm, comm, comm.nonblocking, comm.persistent) if comm.rank == 0 else ():
        with pytest.raises(roundel.VerificationError, match="ring"):
            modes.allgather(comm.rank, algorithm=wrong)
    picky = roundel.algorithm("allgather", power_of_two=True)(right.write)
    with pytest.raises(ValueError, match="needs a number of ranks that is a power of two, not 3"):
        comm.allgather(1, algorithm=picky)
    return comm.allgather(comm.rank, algorithm=right).tolist()


def test_a_users_algorithm_is_proved_at_first_use(ranks):
    assert ranks(3, own_algorithms) == [[0, 1, 2]] * 3


def explained(comm):
    """The algorithm that `explain` names must be the one that runs, or the ranks would disagree."""
    chosen = set()
    for name in "allreduce", "alltoall", "allgather", "reduce_scatter", "bcast", "scan", "scatter":
        for rows in 4, 2**10, 2**18, 4:
            for op in [{}, {"op": lambda a, b: a}] if "reduce" in name else [{}]:
                x = np.ones(rows)
                heading = comm.explain(name, x, **op).splitlines()[0]
                algorithm = heading.split(": ")[1].split(",")[0]
                getattr(comm, name)(x, **op, algorithm=algorithm if comm.rank == 0 else None)
                chosen.add((name, algorithm))
    assert comm.explain("barrier").startswith("barrier among 4 ranks")
    with pytest.raises(ValueError, match="there is no collective 'sum'"):
        comm.explain("sum", 1)
    return len(chosen)


def test_explain_names_the_algorithm_that_runs(ranks):
    assert min(ranks(4, explained)) > 7
