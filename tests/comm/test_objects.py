"""`comm.objects`."""

import operator
import pickle
import threading
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_equal

import roundel


def value(kind, *key):
    """Small, around what an envelope holds, long, and with arrays that travel apart."""
    return [
        None,
        {"key": key, "array": np.arange(3)},
        (key, b"x" * (465 + 3 * sum(key))),
        [key, "long" * 30_000],
        {index: np.full((100, 90), sum(key) + index).T for index in range(1 + key[0])},
    ][kind % 5]


def every_collective(comm, spread):
    """With a `spread`, the ranks' values are of different kinds."""
    objects, rank, ranks = comm.objects, comm.rank, range(comm.size)
    for turn in range(5):
        root = turn % comm.size
        table = [[value(turn + spread * (a + b), a, b) for b in ranks] for a in ranks]
        firsts = [row[0] for row in table]
        assert_equal(objects.bcast(firsts[rank], root=root), firsts[root])
        assert_equal(objects.allgather(firsts[rank]), firsts)
        assert_equal(objects.gather(firsts[rank], root=root), firsts if rank == root else None)
        given = iter(table[root]) if rank == root else None
        assert_equal(objects.scatter(given, root=np.int64(root)), table[root][rank])
        assert_equal(objects.alltoall(table[rank]), [row[rank] for row in table])


@pytest.mark.parametrize("spread", [0, 1])
@pytest.mark.parametrize("size", [1, 3])
def test_every_collective(ranks, size, spread):
    ranks(size, every_collective, spread)


def every_length(comm):
    for length in range(460, 520):
        assert comm.objects.allgather(b"x" * (length * comm.rank)) == [b"", b"x" * length]


def test_lengths_around_an_envelope(ranks):
    ranks(2, every_length)


def across(comm):
    second = comm.rank >= 2
    objects = comm.intercomm(second).objects
    others = range(2) if second else range(2, 5)
    root = 1 if second else roundel.ROOT if comm.rank == 1 else None
    for kind in range(5):
        mine, theirs = value(kind, comm.rank), [value(kind, other) for other in others]
        assert_equal(objects.allgather(mine), theirs)
        assert_equal(objects.alltoall(theirs), [mine] * len(others))
        assert_equal(objects.bcast(mine, root=root), value(kind, 1) if comm.rank else None)
        assert_equal(objects.gather(mine, root=root), theirs if comm.rank == 1 else None)
        assert_equal(objects.scatter(theirs, root=root), mine if second else None)
    return objects.allreduce([comm.rank])


def test_between_two_groups(ranks):
    assert ranks(5, across) == [[2, 3, 4]] * 2 + [[0, 1]] * 3


def reductions(comm):
    objects, rank = comm.objects, comm.rank
    return [
        objects.allreduce("abc"[rank]),
        objects.allreduce(2**70 + rank, op="mean"),
        objects.allreduce((rank % 2, rank), op="max"),
        objects.allreduce(np.array([rank, -rank]), op="min").tolist(),
        objects.allreduce({rank}, op=operator.or_),
        objects.allreduce(rank, op=max),
        objects.reduce(rank + 2, op="prod", root=1),
    ]


def test_reductions_keep_rank_order(ranks):
    common = ["abc", 2.0**70, (1, 1), [0, -2], {0, 1, 2}, 2]
    assert ranks(3, reductions) == [[*common, None], [*common, 24], [*common, None]]


def messages(comm):
    if comm.rank:
        for kind in range(5):
            comm.objects.send(value(kind, 2), 0, tag=kind)
        comm.objects.send(lambda rank=comm.rank: rank, 0)
        return None
    for kind in range(5):
        assert_equal(comm.objects.recv(*[1] * (kind % 2)), value(kind, 2))
    return comm.objects.recv(tag=0)()


def test_messages(ranks):
    assert ranks(2, messages) == [1, None]


def memory_used(comm):
    big = {"name": "weights", "parts": [np.arange(2**18), np.ones((512, 512), order="F")]}
    objects, used = comm.objects, []
    for call in (
        lambda: objects.bcast(big),
        lambda: objects.recv(0) if comm.rank else objects.send(big, 1) or big,
        lambda: objects.scatter([None, big]) or big,
    ):
        tracemalloc.start()
        result = call()
        used.append(tracemalloc.get_traced_memory()[1] / 2**22)
        tracemalloc.stop()
        assert_equal(result, big)
        assert all(part.flags.writeable and part.flags.aligned for part in result["parts"])
    return used


def test_large_arrays_are_not_copied_again(ranks):
    sender, receiver = ranks(2, memory_used)
    assert max(sender) < 0.25
    assert max(receiver) < 1.25


def bad_arguments(comm):
    objects = comm.objects
    for error, text, call in [
        (ValueError, "values has 3 entries, but needs 2", lambda: objects.alltoall("abc")),
        (TypeError, "one value for each rank", lambda: objects.scatter()),
        (ValueError, "root is 2", lambda: objects.bcast(1, root=2)),
        (TypeError, "root must be a rank's number", lambda: objects.bcast(1, root=0.0)),
        (ValueError, "no operator 'total'", lambda: objects.allreduce(1, op="total")),
        (TypeError, "pass 'sum'", lambda: objects.reduce(1, op=sum)),
        (TypeError, "pickle", lambda: objects.allgather(threading.Lock())),
    ] * (comm.rank == 0):
        with pytest.raises(error, match=text):
            call()
    return objects.allgather(comm.rank)


def test_bad_arguments_send_nothing(ranks):
    assert ranks(2, bad_arguments) == [[0, 1]] * 2


def arrays_as_values(comm):
    rng = np.random.default_rng(5)
    frozen = np.arange(5.0)
    frozen.flags.writeable = False
    values = [
        *(rng.integers(0, 9, shape).astype(dtype) for dtype, shape in NUMBERS),
        np.arange(12.0).reshape(3, 4).T,
        np.arange(12)[::3],
        np.arange(4, dtype=">i4"),
        np.zeros(3, np.dtype("f4", metadata={"unit": "m"})),
        np.ma.masked_less(np.arange(4), 2),
        frozen,
    ]
    for value in values:
        expected = pickle.loads(pickle.dumps(value, 5))
        found = comm.objects.allgather(value)
        if comm.rank:
            found.append(comm.objects.recv(0))
        else:
            comm.objects.send(value, 1)
        for copy in found:
            assert type(copy) is type(expected)
            assert (copy.dtype, copy.dtype.metadata) == (expected.dtype, expected.dtype.metadata)
            assert (copy.shape, copy.strides) == (expected.shape, expected.strides) or not copy.size
            assert copy.flags.writeable == expected.flags.writeable
            assert copy.flags.aligned and not np.shares_memory(copy, value)
            assert np.array_equal(copy, expected)


NUMBERS = [
    ("?", ()),
    ("u1", 65535),
    ("u1", 65536),
    ("f2", (3, 0, 2)),
    ("c16", (2,) * 12),
    ("f4", (1,) * 13),
    ("g", 5000),
    ("q", (7, 3)),
]


def test_an_array_arrives_as_its_pickle_would(ranks):
    ranks(2, arrays_as_values)


def with_an_operator_on_the_root_alone(comm):
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        result = comm.objects.reduce(comm.rank + 1, **{} if comm.rank else {"op": "max"})
    return result, [str(each.message) for each in heard]


def test_only_the_roots_operator_counts_in_a_reduce(ranks):
    results, heard = zip(*ranks(2, with_an_operator_on_the_root_alone), strict=True)
    assert results == (2, None)
    assert any("op=max" in text and "op=sum" in text for texts in heard for text in texts)
