"""Collectives along any axes, against `np.split` and `np.concatenate`."""

import tracemalloc

import numpy as np
import pytest
from axis_trials import trials
from programs import values
from repeats import python_in_repeats, python_run_by

import roundel


@pytest.mark.parametrize(
    ("size", "count"),
    [
        (1, 60),
        (2, 150),
        (3, 100),
        *(pytest.param(n, 60, marks=pytest.mark.slow) for n in range(4, 10)),
    ],
)
def test_any_axes_agree_with_numpy(ranks, size, count):
    ranks(size, trials, size, count)


def every_algorithm(comm):
    size, rank = comm.size, comm.rank
    inputs = [values("i4", (2 * size, 3, 130 * size), source) for source in range(size)]
    mine = [np.split(x, size, 2)[rank] for x in inputs]
    for name, keywords, expected in [
        ("alltoall", {"split_axis": 2, "concat_axis": 1}, np.concatenate(mine, 1)),
        ("allgather", {"axis": 1}, np.concatenate(inputs, 1)),
        ("gather", {"axis": 2}, None if rank else np.concatenate(inputs, 2)),
        ("scatter", {"axis": 2}, mine[0]),
        ("reduce_scatter", {"axis": 2}, sum(mine)),
    ]:
        for algorithm in roundel.catalog(name).values():
            if not (algorithm.power_of_two and size & (size - 1)):
                result = getattr(comm, name)(inputs[rank], algorithm=algorithm, **keywords)
                assert np.array_equal(result, expected), algorithm


@pytest.mark.parametrize("size", [3, pytest.param(4, marks=pytest.mark.slow)])
def test_every_algorithm_takes_axes(ranks, size):
    ranks(size, every_algorithm)


def overlapping(comm):
    size, rank = comm.size, comm.rank
    for length in 2, 300:
        inputs = [values("f8", (length * size,) * 2, source) for source in range(size)]
        mine = [np.split(x, size, 1)[rank] for x in inputs]
        x = inputs[rank].copy()
        assert np.array_equal(comm.alltoall(x, x, split_axis=1, concat_axis=1), np.hstack(mine))
        x = inputs[rank].copy()
        turned = comm.alltoall(x, x.reshape(-1, length), split_axis=1, concat_axis=0)
        assert np.array_equal(turned, np.vstack(mine))
        for gather in comm.allgather, comm.allgatherv:
            own = np.split(x, size, 1)[rank]
            own[...] = rank
            assert (gather(own, x, axis=1) == np.repeat(range(size), length)).all()


def test_out_may_overlap_x(ranks):
    ranks(3, overlapping)


def whole_rows(comm):
    def by_first_plane(a, b):
        assert (a.shape[0], a.shape[2]) == (2, 3)
        return np.where(b[:1] > a[:1], b, a)

    inputs = [values(">i4", (2, 5, 3), source) for source in range(comm.size)]
    result = comm.reduce_scatterv(inputs[comm.rank], [1, 4], op=by_first_plane, axis=1)
    assert np.array_equal(result, np.split(by_first_plane(*inputs), [1], 1)[comm.rank])
    inputs = [values("i8", (3, 4, 2, 2), source) for source in range(comm.size)]
    result = comm.reduce_scatter(inputs[comm.rank], op=np.matmul, axis=1)
    assert np.array_equal(result, np.split(inputs[0] @ inputs[1], 2, 1)[comm.rank])
    with pytest.raises(ValueError, match="square matrices"):
        comm.reduce_scatter(np.ones((2, 2, 2)), op=np.matmul, axis=1)
    mean = comm.reduce_scatter(np.arange(8.0).reshape(2, 4) * comm.rank, op="mean", axis=1)
    assert np.array_equal(mean, np.split(np.arange(8).reshape(2, 4) / 2, 2, 1)[comm.rank])


def test_an_operator_gets_whole_rows_along_the_axis(ranks):
    ranks(2, whole_rows)


def between_groups(comm):
    with comm.intercomm(comm.rank > 0) as inter:
        others = [0] if comm.rank else [1, 2]
        x, *theirs = (values("i2", (3, 4 if r else 6), r) for r in (comm.rank, *others))
        joined = np.hstack(theirs)
        assert np.array_equal(inter.allgather(x, axis=1), joined)
        result, counts = inter.allgatherv(x, axis=-1, return_counts=True)
        assert np.array_equal(result, joined)
        assert counts.tolist() == [each.shape[1] for each in theirs]
        mine = np.hstack([np.split(each, inter.size, 1)[inter.rank] for each in theirs])
        assert np.array_equal(inter.alltoall(x, split_axis=1, concat_axis=1), mine)
        root, given = (0, x) if comm.rank else (roundel.ROOT, None)
        for gather in inter.gather, inter.gatherv:
            assert np.array_equal(gather(given, root=root, axis=-1), None if comm.rank else joined)
        scattered = inter.scatter(None if comm.rank else x, root=root, axis=-1)
        assert np.array_equal(scattered, mine if comm.rank else None)
        total = sum(each[:, :4] for each in theirs)
        part = inter.reduce_scatterv(x[:, :4], [1, 3] if comm.rank else [4], axis=1)
        assert np.array_equal(part, np.split(total, [1], 1)[inter.rank] if comm.rank else total)
        part = inter.reduce_scatter(x[:, :4], axis=1)
        assert np.array_equal(part, np.split(total, inter.size, 1)[inter.rank])
        with pytest.raises(ValueError, match="split_axis and concat_axis must be the same"):
            inter.alltoall(x, split_axis=1)


def test_axes_between_two_groups(ranks):
    ranks(3, between_groups)


def bad_arguments(comm):
    x, turn = np.ones((2, 4)), {"split_axis": 1, "concat_axis": 0}
    comm.alltoallv(x, [2, 2], np.ones((4, 2)), recv_counts=[2, 2], **turn)  # now in the cache
    comm.allgather(x, np.ones((2, 8)), axis=1)
    for error, text, call in [
        (ValueError, "axis is 2, but x has 2 axes", lambda: comm.allgather(x, axis=2)),
        (IndexError, "concat_axis is -3", lambda: comm.alltoall(x, concat_axis=-3)),
        (ValueError, "axis is 1, but x has 0 axes", lambda: comm.allgather(1, axis=1)),
        (TypeError, "axis must be a whole number, not None", lambda: comm.gather(x, axis=None)),
        (ValueError, "along axis 1, but x has 3 rows", lambda: comm.alltoall(x[:, :3], **turn)),
        (ValueError, "only axis 1 may differ", lambda: comm.allgather(x, np.ones((1, 8)), axis=1)),
        (ValueError, "only axis 1 may differ", lambda: comm.allgather(x, np.ones(2), axis=1)),
        (ValueError, r"gives \(2, 8\)", lambda: comm.allgather(x, np.ones((2, 6)), axis=1)),
        (ValueError, r"blocks like \(2, 2\)", lambda: comm.alltoall(x, np.ones((2, 4)), **turn)),
        (ValueError, "x has 4 rows along axis 1", lambda: comm.alltoallv(x, [1, 1], **turn)),
        (TypeError, "return_counts must be", lambda: comm.allgatherv(x, return_counts=[1, 2])),
    ]:
        with pytest.raises(error, match=text):
            call()
    counts = [[4, 0], [0, 4]][comm.rank]  # as many bytes as before, in another shape
    with pytest.raises(ValueError, match="is 4, but this rank sends itself 2 rows"):
        comm.alltoallv(x, counts, np.ones((4, 2)), recv_counts=counts, **turn)
    assert comm.allgather(comm.rank, axis=-comm.rank).tolist() == [0, 1]


def test_bad_axes_send_nothing(ranks):
    ranks(2, bad_arguments)


def disagreements(comm):
    r, cube = comm.rank, np.ones((2, 2, 2))
    turned = np.ones((2, 3, 4) if r else (3, 2, 4))
    skewed = {"counts": [2 - r, 1 + r], "recv_counts": [2, 1] if r else [2, 4], "split_axis": 1}
    texts = []
    for call in [
        lambda twin: twin.allgather(cube, axis=r),
        lambda twin: twin.allgatherv(cube, axis=1 + r),
        lambda twin: twin.alltoall(cube, split_axis=1, concat_axis=2 * r),
        lambda twin: twin.nonblocking.reduce_scatter(cube, axis=r).wait(),
        lambda twin: twin.alltoall(turned, split_axis=2),
        lambda twin: twin.allgatherv(turned, axis=2),
        lambda twin: twin.alltoallv(np.ones((2 - r, 3)), **skewed),
    ]:
        with comm.dup() as twin, pytest.raises(roundel.MismatchError) as caught:
            call(twin)
        texts.append(str(caught.value))
    return texts


def test_ranks_that_disagree_are_told_on_what(ranks):
    for texts in ranks(2, disagreements):
        causes = [text.rpartition("the same ")[2] for text in texts]
        assert causes == ["axis.", "axis.", "concat_axis.", "axis.", "shape.", "shape.", "counts."]
        assert "rank 1: allgather(float64[2, 2, 2], axis=1)" in texts[0]
        assert "rank 0: alltoall(float64[3, 2, 4], split_axis=2)" in texts[4]
        assert "rank 1: allgatherv(float64[2, 3, :], axis=2)" in texts[5]


def other_axis_than_the_root(comm, dtype):
    with comm.dup() as twin:
        if comm.rank == 0:
            twin.scatter(np.ones((2, 2), dtype), axis=1)
        else:
            with pytest.raises(roundel.MismatchError, match="same axis"):
                twin.scatter(None, axis=-2)
        comm.barrier()


@pytest.mark.parametrize("dtype", ["f8", "f8,i4"])
def test_a_rank_with_no_array_finds_the_wrong_axis_too(ranks, dtype):
    ranks(2, other_axis_than_the_root, dtype)


def repeated(comm):
    x, rank, turn = np.ones((4, 6, 2)), comm.rank, {"split_axis": 1, "concat_axis": -1}
    found = python_in_repeats(
        {
            "alltoall": lambda: comm.alltoall(x.copy(), **turn),
            "out": lambda: comm.alltoall(x.T, np.empty((2, 3, 8)), **turn),
            "alltoallv": lambda: comm.alltoallv(x, [2, 4], return_counts=True, **turn),
            "nonblocking": lambda: comm.nonblocking.allgather(x, axis=1).wait(),
            "allgatherv": lambda: comm.allgatherv(x[:, rank:], axis=1, return_counts=True),
            "gatherv": lambda: comm.gatherv(x[:, rank:], axis=1, return_counts=True),
            "scatter": lambda: comm.scatter(None if rank else x, axis=1),
            "reduce_scatter": lambda: comm.reduce_scatter(x, axis=2),
        }
    )
    longer = np.ones((4, 9 + rank, 2))
    assert not python_run_by(lambda: comm.allgatherv(longer, axis=1, return_counts=True))
    assert comm.allgatherv(x[1:], axis=1, return_counts=True)[0].shape == (3, 12, 2)
    return found


def test_repeated_calls_run_no_python(ranks):
    assert ranks(2, repeated) == [{}, {}]


def cost(comm):
    x, out = np.ones((32, 64, 64)), np.empty((64, 32, 64))
    comm.alltoall(x, out, split_axis=1)
    tracemalloc.start()
    comm.alltoall(x, out, split_axis=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    calls = [comm._group.upcoming]
    for counted in False, True:
        comm.allgatherv(x[comm.rank :], return_counts=counted)
        comm.alltoallv(x, [2, 30], return_counts=counted)
        calls.append(comm._group.upcoming)
    return peak, np.diff(calls).tolist()


def test_no_temporary_and_no_second_exchange(ranks):
    for peak, calls in ranks(2, cost):
        assert peak < 50_000
        assert calls == [3, 3]


def changed_counts(comm):
    with comm.persistent.allgatherv(np.ones(comm.rank), return_counts=True) as request:
        for _ in range(2):
            counts = request.start().wait()[1]
            assert counts.tolist() == [0, 1, 2]
            counts *= 8


def test_each_run_gives_counts_of_its_own(ranks):
    ranks(3, changed_counts)
