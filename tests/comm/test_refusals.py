"""A bad argument is refused before anything is sent, also right after a good call like it."""

import numpy as np
import pytest
from numpy import ones
from oracle import MODES

import roundel


def frozen(array):
    array.flags.writeable = False
    return array


def good_calls():
    """Arguments that suit all three ranks."""
    table = {"counts": [2, 2, 2], "displs": [0, 2, 4]}
    return {
        "allreduce": {"x": ones(6), "out": ones(6), "op": np.add},
        "reduce": {"x": ones(6), "out": ones(6), "root": 0},
        "scan": {"x": ones((2, 3)), "out": ones((2, 3))},
        "alltoall": {"x": ones(6), "out": ones(6)},
        "allgather": {"x": ones(2), "out": ones(6)},
        "gather": {"x": ones(2), "out": ones(6)},
        "scatter": {"x": ones(6), "out": ones(2)},
        "reduce_scatter": {"x": ones(6), "out": ones(2)},
        "reduce_scatterv": {"x": ones(6), "counts": [2, 2, 2], "out": ones(2)},
        "alltoallv": {"x": ones(6), "counts": [2, 2, 2], "out": ones(6), "recv_counts": [2, 2, 2]},
        "allgatherv": {"x": ones(2), "out": ones(6), **table},
        "gatherv": {"x": ones(2), "out": ones(6), **table},
        "scatterv": {"x": ones(6), "out": ones(2), **table},
        "bcast": {"x": ones(6), "root": 1},
        "barrier": {},
    }


def bad_calls():
    """A collective, what rank 0 changes in its good call, and the error."""
    for name, good in good_calls().items():
        yield name, {"algorithm": "quick"}, ValueError, f"{name} has no algorithm 'quick'; try"
        yield name, {"algorithm": ["ring"]}, TypeError, "algorithm must be a name or an Algorithm"
        if (out := good.get("out")) is not None:
            yield name, {"out": out.astype("i8")}, TypeError, "out has the dtype int64, but x has"
            yield name, {"out": out.astype(">f8")}, TypeError, "out has the dtype >f8"
            yield name, {"out": frozen(out.copy())}, ValueError, "out is read-only"
            yield name, {"out": out[:-1]}, ValueError, f"out has the shape .* but {name} gives"
            yield name, {"out": out[..., None]}, ValueError, "only axis 0 may differ"
            yield name, {"out": out.tolist()}, TypeError, "out must be an array or a writable"
            yield name, {"x": None}, TypeError, "x must be an array, not None"
            yield name, {"x": good["x"].astype(object)}, TypeError, r"Use comm\.objects"
        if "counts" in good:
            yield name, {"counts": [2, 4]}, ValueError, "counts has 2 entries, but needs 3"
            yield name, {"counts": np.array([2, 2, 2, 0])}, ValueError, "counts has 4 entries"
            yield name, {"counts": [2, 5, -1]}, ValueError, "counts has the negative entry -1"
            yield name, {"counts": np.array([2, 5, -1])}, ValueError, "negative entry"
            yield name, {"counts": [2, 2, 2**64 + 2]}, ValueError, "x has 6 rows|out has the shape"
            for counts in [2.0] * 3, np.full(3, 2.0), 2, {0: 2, 1: 2, 2: 2}, np.full((3, 1), 2):
                yield name, {"counts": counts}, TypeError, "counts must hold a whole number"
        if "displs" in good:
            yield name, {"displs": [0, 2]}, ValueError, "displs has 2 entries"
            yield name, {"displs": [0, 2, -4]}, ValueError, "displs has the negative entry"
            yield name, {"displs": [0, 2, 5]}, ValueError, "reach row 7|gives .7,"
    for name in "allreduce", "alltoall", "allgather", "gather", "scatter", "reduce_scatter":
        longer = ones(len(good_calls()[name]["out"]) + 1)
        yield name, {"out": longer}, ValueError, "out has the shape"
    for name in "alltoall", "scatter", "reduce_scatter":
        yield name, {"x": ones(7)}, ValueError, "3 equal blocks along axis 0, but x has 7 rows"
        yield name, {"x": 1.0}, ValueError, "but x has 1 row$"
    for name in "alltoallv", "reduce_scatterv":
        yield name, {"counts": [2, 2, 1]}, ValueError, "counts add up to 5, but x has 6 rows"
        yield name, {"counts": [2, 2, 3]}, ValueError, "counts add up to 7"
    for name in "allgatherv", "gatherv":
        yield name, {"counts": [1, 2, 2]}, ValueError, r"counts\[0\] is 1, but this rank sends"
        yield name, {"displs": [0, 3, 2]}, ValueError, "two received blocks overlap at row 3"
    for own in 0, 1, 3:
        counts = [own, 3 - own, 3]
        yield "alltoallv", {"recv_counts": counts}, ValueError, "sends itself 2 rows"
        yield "alltoallv", {"counts": counts}, ValueError, r"recv_counts\[0\] is 2"
    yield "alltoallv", {"recv_displs": [0, 1, 4]}, ValueError, "recv_displs makes two received"
    yield "scatterv", {"counts": None}, ValueError, "scatterv needs `counts` on this rank"
    yield "scan", {"x": ones((3, 2))}, ValueError, "only axis 0 may differ"
    for root in 3, -1, 2**64, -(2**63):
        yield "reduce", {"root": root}, ValueError, "but the ranks are 0 to 2"
    for root in 0.0, "0", None, roundel.ROOT:
        yield "reduce", {"root": root}, TypeError, "root must be a rank's number"
    yield "bcast", {"x": frozen(ones(6))}, ValueError, "x is read-only"
    yield "bcast", {"x": None}, TypeError, r"comm\.objects\.bcast"
    stuck = np.lib.stride_tricks.as_strided(ones(1), (6,), (0,))
    yield "allreduce", {"out": stuck}, ValueError, "out is a broadcast view"
    yield "allreduce", {"op": "total"}, ValueError, "there is no operator 'total'; try 'sum'"
    yield "allreduce", {"out": "max"}, TypeError, "goes by keyword, as op= or root="
    yield "allgatherv", {"out": [2, 2, 2]}, TypeError, "counts go by keyword"
    yield "allreduce", {"op": 3}, TypeError, "op must be a ufunc"
    yield "allreduce", {"op": None}, TypeError, "op must be a ufunc"
    yield "allreduce", {"op": sum}, TypeError, "pass 'sum'"
    yield "allreduce", {"op": np.max}, TypeError, "pass 'max'"
    yield "allreduce", {"op": np.sin}, TypeError, "two operands"
    yield "allreduce", {"op": np.bitwise_or}, TypeError, "can't be applied to float64"
    yield "allreduce", {"op": np.less}, TypeError, "turns float64 into bool"
    yield "allreduce", {"op": np.matmul}, ValueError, "square matrices"
    whole = {"x": ones(6, int), "out": None, "op": "mean"}
    yield "allreduce", whole, TypeError, "op=mean turns int64 into float64"
    ordered = {"op": lambda a, b: a, "algorithm": "ring"}
    yield "allreduce", ordered, ValueError, "ring needs a commutative operator"
    ring = roundel.catalog("allgather")["ring"]
    yield "alltoall", {"algorithm": ring}, ValueError, "for allgather, not for alltoall"
    yield "allreduce", {"opp": np.add}, TypeError, "unexpected keyword argument 'opp'"


def complete(comm, mode, name, keywords):
    if mode == "blocking":
        return getattr(comm, name)(**keywords)
    request = getattr(getattr(comm, mode), name)(**keywords)
    return (request.start() if mode == "persistent" else request).wait()


def refuse_on_one_rank(comm, mode):
    """The other ranks make only the good calls, so they would notice anything that was sent."""
    for name, changes, error, text in bad_calls():
        good = good_calls()[name]
        complete(comm, mode, name, good)
        for _ in range(2 * (comm.rank == 0)):
            with pytest.raises(error, match=text):
                complete(comm, mode, name, good | changes)
                pytest.fail(f"{name} took {changes}")
    return comm.allgather(comm.rank).tolist()


@pytest.mark.parametrize("mode", MODES)
def test_bad_arguments(ranks, mode):
    assert ranks(3, refuse_on_one_rank, mode) == [[0, 1, 2]] * 3


def own_block_differs(comm):
    for name in roundel.catalog("alltoallv"):
        comm.alltoallv(ones(4), [2, 2], ones(6), recv_counts=[2, 2], algorithm=name)
        for own in (0, 1, 3) if comm.rank == 0 else ():
            with pytest.raises(ValueError, match="sends itself 2 rows"):
                comm.alltoallv(ones(4), [2, 2], ones(6), recv_counts=[own, 2], algorithm=name)


def test_a_ranks_two_counts_for_itself_must_agree_under_every_algorithm(ranks):
    ranks(2, own_block_differs)


def refuse_before_exchanging_sizes(comm):
    calls = {
        "x has 3 rows": lambda: comm.alltoallv(ones(3), [1, 1]),
        "recv_displs has 1 entries": lambda: comm.alltoallv(ones(2), [1, 1], recv_displs=[0]),
        "no algorithm": lambda: comm.alltoallv(ones(2), [1, 1], algorithm="quick"),
        "out has the dtype": lambda: comm.allgatherv(ones(2), ones(4, int)),
        "displs has 3 entries": lambda: comm.allgatherv(ones(2), displs=[0, 2, 4]),
        "read-only": lambda: comm.gatherv(ones(2), frozen(ones(4))),
        "out must be an array": lambda: comm.scatter(None, [0], root=1),
        "needs `recv_counts`": lambda: comm.nonblocking.alltoallv(ones(2), [1, 1]),
        "allgatherv needs `counts`": lambda: comm.nonblocking.allgatherv(ones(2)),
        "^gatherv needs `counts`": lambda: comm.nonblocking.gatherv(ones(2)),
        "scatter needs `out`": lambda: comm.nonblocking.scatter(None, root=1),
        "scatterv needs `out`": lambda: comm.nonblocking.scatterv(None, root=1),
    }
    for text, call in calls.items() if comm.rank == 0 else ():
        kind = TypeError if text in ("out has the dtype", "out must be an array") else ValueError
        with pytest.raises(kind, match=text):
            call()
    return comm.allgatherv([comm.rank]).tolist()


def test_bad_arguments_of_calls_that_lack_sizes(ranks):
    assert ranks(2, refuse_before_exchanging_sizes) == [[0, 1]] * 2


def change_what_was_seen(comm):
    """The same objects come again, after they have changed."""
    x, out, counts, root = np.arange(4) + comm.rank, np.zeros(4, int), [2, 2], np.array(0)
    for _ in range(2):
        comm.allreduce(x, out)
        comm.reduce_scatterv(x, counts)
        comm.bcast(out, root=root)
    counts[:] = 1, 3
    assert comm.reduce_scatterv(x, counts).tolist() == [[1], [3, 5, 7]][comm.rank]
    root[...], out[:] = 1, comm.rank
    assert comm.bcast(out, root=root).tolist() == [1] * 4
    with pytest.raises(ValueError, match="read-only"):
        comm.allreduce(x, frozen(out))
    x.shape = 2, 2
    assert comm.allreduce(x).tolist() == [[1, 3], [5, 7]]


def test_arguments_that_change_between_calls(ranks):
    ranks(2, change_what_was_seen)
