"""The engine walks views where they lie: it gets their values right, and leaves their gaps."""

import itertools
import math
import tracemalloc
from random import Random

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import MODES
from programs import COLLECTIVES, PADDED, Case, Memory, values
from scenarios import raises, run

import roundel
from roundel import MPI

DTYPES = [*map(np.dtype, ["u1", "i2", "f4", "f8", "f8", "c16", "S3", PADDED])]
ROW_SHAPES = [(), (), (1,), (3,), (5, 2), (2, 1, 7), (600,)]
BLOCK_BYTES = {"short": 300, "past the eager limit": 70_000, "past 1 MiB": 1_100_000}
LONG = 150_000


def draw_form(common, nbytes):
    """A dtype, and the shape of a block that has at least so many bytes."""
    dtype, row_shape = common.choice(DTYPES), common.choice(ROW_SHAPES)
    rows = nbytes // (dtype.itemsize * math.prod(row_shape)) + common.randrange(1, 4)
    return dtype, (rows, *row_shape)


def draw_layout(own):
    return own.choice(["plain", *[own.randrange(1, 2**30)] * 5])


def random_collectives(comm, nbytes, seeds):
    for seed in seeds:
        common, own = Random(seed), Random(f"{seed} on {comm.rank}")
        name = COLLECTIVES[seed % len(COLLECTIVES)]
        layouts = draw_layout(own), own.choice(["overlap", *[draw_layout(own)] * 3])
        case = Case(
            comm, name, *draw_form(common, nbytes), common.choice(MODES), layouts, common, own
        )
        case.label = f"seed {seed}: {case.label}"
        case.start().finish()


def random_messages(comm, nbytes, seeds):
    right, left = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    for seed in seeds:
        own, (dtype, shape) = Random(f"{seed} on {comm.rank}"), draw_form(Random(seed), nbytes)
        source, target = (Memory(comm, draw_layout(own), shape, dtype) for _ in range(2))
        x, out = source.view(source.whole), target.view(target.whole)
        x[...] = values(dtype, shape, seed, comm.rank)
        before, expected = source.whole.copy(), target.whole.copy()
        target.view(expected)[...] = values(dtype, shape, seed, left)
        if seed % 2:
            comm.sendrecv(x, right, out, left)
        elif comm.rank:
            comm.recv(out, left)
            comm.send(x, right)
        else:
            comm.send(x, right)
            comm.recv(out, left)
        assert np.array_equal(source.whole, before), seed
        assert np.array_equal(target.whole, expected), seed


def random_views(comm, length, first, count):
    seeds = range(first, first + count)
    random_collectives(comm, BLOCK_BYTES[length], seeds)
    random_messages(comm, BLOCK_BYTES[length], seeds[: count // 3])


@pytest.mark.parametrize(("length", "count"), [*zip(BLOCK_BYTES, [84, 28, 7], strict=True)])
@pytest.mark.parametrize("size", [2, 3])
def test_random_views(ranks, size, length, count):
    ranks(size, random_views, length, size * count, count)


@pytest.mark.thorough
@pytest.mark.parametrize(("length", "count"), [*zip(BLOCK_BYTES, [700, 140, 28], strict=True)])
@pytest.mark.parametrize("size", [2, 3, 4])
def test_more_random_views(ranks, size, length, count):
    ranks(size, random_views, length, 1000 * size, count, timeout=100)


def views_of_one_array(comm, side, seeds):
    """However the two meet, the result is as if `x` had been read before `out` was written."""
    rank, size = comm.rank, comm.size
    for seed in seeds:
        common, own = Random(seed), Random(f"{seed} on {rank}")
        shape = size * common.randint(1, side // size), common.randint(1, side)

        def draw(own=own, shape=shape):
            turned, cuts = own.random() < 0.3, []
            for length in shape:
                step = own.choice([1, 1, 2, 2, -1, -2])
                start = own.choice([0, 1, own.randrange(side)])
                cuts.append((slice(start, start + length * abs(step)), slice(None, None, step)))
            inside, steps = zip(*cuts, strict=True)
            return lambda array: (array.T if turned else array)[inside][steps]

        source, target, whole = draw(), draw(), values("i8", (3 * side, 3 * side), seed)
        inputs = [values("i8", shape, seed, each) for each in range(size)]
        source(whole)[...] = inputs[rank]
        x, out, expected = source(whole), target(whole), whole.copy()
        match seed % 4:
            case 0:
                comm.allreduce(x, out)
                result = sum(inputs)
            case 1:
                comm.alltoall(x, out)
                result = np.concatenate([np.split(each, size)[rank] for each in inputs])
            case 2:
                comm.nonblocking.scan(x, out).wait()
                result = sum(inputs[: rank + 1])
            case 3:
                comm.sendrecv(x, (rank + 1) % size, out, (rank - 1) % size)
                result = inputs[rank - 1]
        target(expected)[...] = result
        assert np.array_equal(whole, expected), seed


@pytest.mark.parametrize(("side", "count"), [(4, 300), (200, 16)])
@pytest.mark.parametrize("size", [2, 3])
def test_views_that_overlap_or_interleave(ranks, size, side, count):
    ranks(size, views_of_one_array, side, range(count))


def peak_of(call):
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def copied_calls(comm):
    other, side = 1 - comm.rank, 512
    a, b, tall = np.ones((side, side)), np.ones((side, side)), np.ones((LONG, 4))
    columns = [
        MPI.DOUBLE.Create_subarray([side, side], [side, side // 2], [0, at]).Commit()
        for at in (0, side // 2)
    ]
    calls = {
        "transpose": lambda: comm.alltoall(a.T, b),
        "into a transpose": lambda: comm.nonblocking.alltoall(a, b.T).wait(),
        "allreduce": lambda: comm.allreduce(a[::-1], b.T),
        "in place": lambda: comm.allreduce(tall[:, 1], tall[:, 1]),
        "interleaved": lambda: comm.allreduce(a[:, ::2], a[:, 1::2]),
        "bcast": lambda: comm.bcast(tall[:, 2]),
        "allgatherv": lambda: comm.allgatherv(a[::2], b.T),
        "scatter": lambda: comm.scatter(a.T, b[::2]),
        "halo": lambda: comm.sendrecv(tall[:, 1], other, tall[:, 3], other),
        "Alltoallw": lambda: MPI.COMM_WORLD.Alltoallw([a, columns], [b, columns]),
        "Sendrecv": lambda: MPI.COMM_WORLD.Sendrecv([a, columns[0]], other, 0, [a, columns[1]]),
        "onto its own transpose": lambda: comm.alltoall(a, a.T),
    }
    return [name for name, call in calls.items() if peak_of(call) > a.nbytes // 16]


def test_only_views_that_share_items_are_copied(ranks):
    assert ranks(2, copied_calls) == [["onto its own transpose"]] * 2


def same_address_other_views(comm):
    """All of these start at the same byte, and many have the same length too."""
    views = [
        lambda whole: whole[:4],
        lambda whole: whole[:8:2],
        lambda whole: whole[:12:3],
        lambda whole: whole[:6],
        lambda whole: whole[:4].reshape(2, 2),
        lambda whole: whole[:4].reshape(2, 2).T,
        lambda whole: whole[:8].reshape(2, 4)[:, :2],
        lambda whole: whole.view("i4")[:8],
        lambda whole: whole.view("i4")[:4],
    ]
    x, out, own = np.empty(12, "i8"), np.empty(12, "i8"), Random(comm.rank)
    for turn, view in enumerate(Random(0).choices(views, k=150)):
        inputs = [view(values("i8", (12,), turn, rank)) for rank in range(2)]
        alike = [v for v in views if v(x).shape == view(x).shape and v(x).dtype == view(x).dtype]
        source, target = own.choice(alike), own.choice(alike)
        for name in "allreduce", "alltoall":
            source(x)[...], out[:], expected = inputs[comm.rank], -1, np.full(12, -1)
            swapped = np.concatenate([np.split(each, 2)[comm.rank] for each in inputs])
            target(expected)[...] = sum(inputs) if name == "allreduce" else swapped
            given = target(out)
            assert getattr(comm, name)(source(x), given) is given
            assert_array_equal(out, expected)


def test_a_repeated_call_sees_another_view_at_the_same_address(ranks):
    ranks(2, same_address_other_views)


def tables_changed_in_place(comm, table, through_mpi):
    rank, size, common, own = comm.rank, comm.size, Random(0), Random(comm.rank + 1)
    x, out = np.empty(15), np.empty(15)
    counts, displs, recv_counts, recv_displs = (table([0] * size) for _ in range(4))
    specs = [x, counts, displs, MPI.DOUBLE], [out, recv_counts, recv_displs, MPI.DOUBLE]
    tables = {"displs": displs, "recv_counts": recv_counts, "recv_displs": recv_displs}
    for turn in range(40):
        sizes = np.reshape(common.choices(range(4), k=size * size), (size, size))
        counts[:], recv_counts[:] = sizes[rank].tolist(), sizes[:, rank].tolist()
        displs[:], recv_displs[:] = (own.sample(range(0, 13, 3), size) for _ in range(2))
        out[:], expected = -1, np.full(15, -1.0)
        for peer in range(size):
            x[displs[peer] :][: counts[peer]] = values("f8", (counts[peer],), turn, rank, peer)
            block = values("f8", (recv_counts[peer],), turn, peer, rank)
            expected[recv_displs[peer] :][: len(block)] = block
        if through_mpi:
            wait = MPI.COMM_WORLD.Ialltoallv(*specs).Wait
        else:
            wait = comm.nonblocking.alltoallv(x, counts, out, **tables).wait
        counts[:] = recv_displs[:] = [99] * size  # the call has read them
        wait()
        assert_array_equal(out, expected)


@pytest.mark.parametrize("through_mpi", [False, True])
@pytest.mark.parametrize("table", [list, np.int32, np.int64])
def test_a_repeated_call_sees_counts_that_changed(ranks, table, through_mpi):
    ranks(3, tables_changed_in_place, table, through_mpi)


def a_repeat_that_is_wrong(comm):
    x, out, frozen = np.ones(4), np.ones(4), np.ones(4)
    frozen.flags.writeable = False
    repeating = np.lib.stride_tricks.as_strided(out, (4,), (0,))
    placed = {"counts": [2, 2], "displs": [2, 0]}
    for name, good, bad, text in [
        ("allreduce", {}, {"out": out[:3]}, "out has the shape"),
        ("allreduce", {}, {"out": frozen}, "read-only"),
        ("allreduce", {}, {"out": repeating}, "broadcast view"),
        ("alltoall", {}, {"x": x[:3], "out": out[:3]}, "equal blocks"),
        ("allgather", {"x": x[:2]}, {"out": out[:2]}, "out has the shape"),
        ("alltoallv", {"counts": [2, 2]}, {"counts": [2, 1]}, "add up to 3"),
        ("alltoallv", {"counts": [2, 2]}, {"counts": [5, -1]}, "negative"),
        ("alltoallv", {"counts": [2, 2]}, {"counts": [2, 2, 0]}, "3 entries"),
        ("alltoallv", {"counts": [2, 2]}, {"counts": [2.0, 2.0]}, "whole number"),
        ("allgatherv", {"x": x[:2], **placed}, {"displs": [1, 0]}, "overlap"),
        ("allgatherv", {"x": x[:2], **placed}, {"displs": [3, 0]}, "out has the shape"),
        ("allgatherv", {"x": x[:2], **placed}, {"counts": [1, 1]}, "sends itself 2 rows"),
        (
            "allreduce",
            {"x": np.ones((2, 0)), "out": np.ones((2, 0))},
            {"x": np.ones((3, 0))},
            "out has the shape",
        ),
    ]:
        call, arguments = getattr(comm, name), {"x": x, "out": out} | good
        call(**arguments)
        with pytest.raises((TypeError, ValueError), match=text):
            call(**arguments | bad)
        call(**arguments)


def test_a_repeated_call_is_checked_like_the_first(ranks):
    ranks(2, a_repeat_that_is_wrong)


def timed_out_receives(comm):
    for seed, rows in itertools.product(range(4), (4, LONG // 6)):
        memory, shape = Memory(comm, seed, (rows, 2, 3), np.dtype("f8")), (rows, 2, 3)
        view, data = memory.view(memory.whole), values("f8", shape, seed)
        if comm.rank:
            comm.recv(np.empty(0), 0)
            view[...] = data
            comm.nonblocking.bcast(view, root=1).wait()
            comm.barrier()
            continue
        request = comm.nonblocking.bcast(view, root=1)
        with pytest.raises(TimeoutError):
            request.wait(0)
        memory.whole[...], expected = -7, np.full_like(memory.whole, -7)
        comm.send(np.empty(0), 1)
        comm.barrier()
        assert_array_equal(memory.whole, expected)
        memory.view(expected)[...] = data
        assert request.wait() is view
        assert_array_equal(memory.whole, expected)


def test_a_view_that_timed_out_is_filled_at_the_next_wait_and_no_sooner(ranks):
    ranks(2, timed_out_receives)


def test_a_view_whose_receive_failed_is_left_alone():
    def main(comm):
        other, whole = 1 - comm.rank, np.zeros((LONG, 2))
        with raises(roundel.DeadlockError):
            comm.recv(whole[:, 1], other)
        whole[:] = -7
        comm.barrier()  # a rank that is held up still has its receive posted
        later = comm.sendrecv(np.arange(LONG, dtype=float), other, np.empty(LONG), other)
        return np.array_equal(later, np.arange(LONG)), (whole == -7).all()

    assert run(main, 2) == [(True, True)] * 2
