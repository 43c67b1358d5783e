"""Kinds of fault that other collective libraries have shipped."""

import gc
import itertools
import time
import weakref
from pathlib import Path
from random import Random

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import MODES, REDUCING, Trial, compose
from programs import COLLECTIVES, PADDED

import roundel
from roundel.schedule import Setting


def ways(comm, collective, *, ordered=False):
    """The collective as a function that gives its result, for each algorithm and each mode."""
    found = roundel.catalog(collective).values()
    names = [one.name for one in found if not one.unmet(Setting(comm.size), not ordered)]
    for name, mode in itertools.product([None, *names], MODES):

        def call(*args, name=name, mode=mode, **keywords):
            modes = comm if mode == "blocking" else getattr(comm, mode)
            made = getattr(modes, collective)(*args, **keywords, algorithm=name)
            if mode == "blocking":
                return made
            return (made.start() if mode == "persistent" else made).wait()

        yield call


def in_place_with_gaps(comm):
    counts, displs = [2, 2, 2], [0, 3, 6]
    for call in ways(comm, "alltoallv"):
        x = np.full(9, -1.0)
        x[[0, 1, 3, 4, 6, 7]] = 10 * comm.rank + np.arange(6)
        call(x, counts, x, recv_counts=counts, displs=displs, recv_displs=displs)
        a, b = 2 * comm.rank, 2 * comm.rank + 1
        assert x.tolist() == [a, b, -1, 10 + a, 10 + b, -1, 20 + a, 20 + b, -1]


def swap_in_place(comm, length):
    """An alltoallv in place, where ranks a and b trade `length(a, b)` items."""
    rank, others = comm.rank, range(comm.size)
    counts = [length(rank, other) for other in others]

    def blocks(pairs):
        return np.concatenate([100 * np.arange(length(a, b)) + 10 * a + b for a, b in pairs])

    for call in ways(comm, "alltoallv"):
        x = blocks((rank, other) for other in others)
        call(x, counts, x, recv_counts=counts)
        assert_array_equal(x, blocks((other, rank) for other in others))
        assert comm.allreduce(1) == comm.size


def in_place_with_an_idle_rank(comm):
    swap_in_place(comm, lambda a, b: 0 if 1 in (a, b) else 3)


def in_place_with_nothing_ahead_and_much_behind(comm):
    # In place both directions are equally long, so every second rank has this pattern.
    swap_in_place(comm, lambda a, b: 50_000 if a ^ b == 1 else 5 * ((a - b) % 2 == 0))


def in_place_reduce_picked_by_size(comm):
    for call, root in zip(ways(comm, "reduce"), itertools.cycle([0, 3])):
        x = np.full(16_384, comm.rank + 1, "f4")
        call(x, x, root=root)
        assert (x == (10 if comm.rank == root else comm.rank + 1)).all()


def output_at_the_front_of_a_longer_array(comm):
    for call in ways(comm, "reduce_scatter"):
        longer = np.full(8, -1)
        call(np.arange(3) + comm.rank, longer[:1])
        assert longer.tolist() == [3 * comm.rank + 3] + [-1] * 7


def one_rank(comm):
    for collective, in_place, mode in itertools.product(COLLECTIVES, [False, True], MODES):
        Trial(comm, collective, 5, in_place=in_place).run(mode, rounds=3)


def empty_arrays(comm):
    for call in ways(comm, "allgather"):
        assert call(np.empty((1, 0, 2))).shape == (3, 0, 2)
        assert call([comm.rank]).tolist() == [0, 1, 2]
    for call in ways(comm, "alltoallv"):
        rows = comm.rank + 1
        assert call(np.empty((6, 0)), [1, 2, 3], recv_counts=[rows] * 3).shape == (3 * rows, 0)
        assert call([comm.rank] * 3, [1] * 3, recv_counts=[1] * 3).tolist() == [0, 1, 2]
    assert comm.alltoallv(np.empty((6, 0)), [1, 2, 3]).shape == (3 * comm.rank + 3, 0)


def persistent_requests_read_their_input_at_each_start(comm):
    for collective in COLLECTIVES:
        Trial(comm, collective, 9, root=1).run("persistent", rounds=10)


def persistent_requests_start_in_any_order(comm):
    for length in 1, 100_000:
        inputs = [np.full(length, scale * (comm.rank + 1)) for scale in (1, 100)]
        requests = [comm.persistent.allreduce(x) for x in inputs]
        for _ in range(3):
            for request in requests[:: -1 if comm.rank else 1]:
                request.start()
            assert [{*result} for result in roundel.wait_all(requests)] == [{3}, {300}]


def modes_mixed(comm):
    for length in 1, 100_000:
        pending = comm.nonblocking.allreduce(np.full(length, comm.rank))
        assert (comm.allreduce(np.full(length, 100 * comm.rank)) == 300).all()
        assert (pending.wait() == 3).all()


def dropped_references(comm):
    def start(out):
        x = np.full((50_000, 2), (10, comm.rank + 1))
        return comm.nonblocking.allreduce(x, out, op=lambda a, b: compose(a, b)), weakref.ref(x)

    alone = comm.split(comm.rank)
    for keeps_request in True, False:
        out = np.zeros((50_000, 2), int)
        time.sleep(0.03 * comm.rank)  # rank 0 lets go while the call is in flight
        request, x = start(out)
        request = request if keeps_request or comm.rank else None
        gc.collect()
        litter = [np.full((50_000, 2), -1) for _ in range(3)]
        if request is not None:
            request.wait()
        while request is None and x() is not None:  # the call lets go of `x` once it has ended
            alone.barrier()
        assert (out == (100, 12)).all()
        assert all((array == -1).all() for array in litter)


def two_groups_and_one_direction(comm):
    second = comm.rank >= 2
    inter = comm.intercomm(second)
    x = np.arange(0 if second else 6) + 10 * inter.rank
    expected = [2 * inter.rank + i for i in (0, 1, 10, 11)] if second else []
    for name in [None, *roundel.catalog("alltoall", inter=True)]:
        assert inter.alltoall(x, algorithm=name).tolist() == expected
        out = np.empty(len(expected), int)
        assert inter.nonblocking.alltoall(x, out, algorithm=name).wait().tolist() == expected
        assert inter.persistent.alltoall(x, algorithm=name).start().wait().tolist() == expected


def unsigned_extremes(comm):
    for dtype, call in zip(itertools.cycle("BHIL"), ways(comm, "allreduce")):
        top = np.iinfo(dtype).max
        x = np.resize(np.array([top, 0] if comm.rank else [0, top], dtype), 67)
        assert (call(x, op="min") == 0).all()
        assert (call(x, op="max") == top).all()


def operand_order(comm):
    prefixes = [None, (10, 1), (100, 12), (1000, 123), (10000, 1234)]
    for collective in REDUCING:
        expected = prefixes[{"scan": comm.rank + 1, "exscan": comm.rank}.get(collective, 4)]
        for index, call in enumerate(ways(comm, collective, ordered=True)):
            for rows in (4, 65_536) if index % 4 == 0 else (4,):
                counts = [[rows // 4] * 4] if collective.endswith("v") else []
                result = call(np.full((rows, 2), (10, comm.rank + 1)), *counts, op=compose)
                if comm.rank and collective == "reduce":
                    assert result is None
                else:
                    assert result is None if expected is None else (result == expected).all()


def same_bits_on_every_rank(comm):
    sums = np.resize(np.roll(np.float32([1e8, 1, -1e8, 1]), comm.rank), 1001)
    # With these, even swapping the two operands of one step shows.
    zeros = np.resize(np.roll(np.float32([0.0, -0.0, -0.0]), comm.rank), 1001)
    nans = np.full(1001, 0x7FC00001 + comm.rank, np.uint32).view("f4")
    for call in ways(comm, "allreduce"):
        results = [call(sums), call(zeros, op="max"), call(nans), call(nans[:3])]
        bits = comm.allgather(np.concatenate(results).view("u4")[None])
        assert (bits == bits[0]).all()


def reduce_leaves_inputs_alone(comm):
    for call, length in zip(ways(comm, "reduce"), itertools.cycle([5, 50_000])):
        x = np.arange(length) + comm.rank
        call(x, root=2)
        assert_array_equal(x, np.arange(length) + comm.rank)


def strides(comm):
    for call in ways(comm, "scatter"):
        out = call(np.arange(12)[::2], np.empty(2, int))
        assert out.tolist() == [4 * comm.rank, 4 * comm.rank + 2]
    for call in ways(comm, "bcast"):
        grid = np.arange(12).reshape(4, 3) + 100 * comm.rank
        expected = grid.copy()
        expected[:, 1] = [101, 104, 107, 110]
        call(grid[:, 1], root=1)
        assert_array_equal(grid, expected)


def padded_records(comm):
    def highest(a, b):
        return np.where(b["value"] > a["value"], b, a)

    x = np.array([((comm.rank + i) % 3 + 0.5, comm.rank + 10 * i) for i in range(6)], PADDED)
    mine = [2 * comm.rank, 2 * comm.rank + 1]
    for call in ways(comm, "reduce_scatter"):
        assert call(x).tolist() == [(4.5, 3 + 30 * i) for i in mine]
        best = call(x, op=roundel.Op(highest, commutative=True))
        assert best.tolist() == [(2.5, (2 - i) % 3 + 10 * i) for i in mine]


def a_rank_runs_ahead(comm):
    delays, x, out = Random(comm.rank), np.zeros(3, int), np.zeros(3, int)
    for turn in range(10_000):
        if delays.random() < 0.003:
            time.sleep(delays.random() * 0.003)
        x[:] = turn + comm.rank
        if turn % 2:  # neither of the two makes a rank wait for those that it sends to
            assert comm.bcast(x)[2] == turn
        else:
            assert comm.scan(x, out)[2] == sum(range(turn, turn + comm.rank + 1))


def input_overwritten_at_once(comm):
    for collective in "bcast", "alltoall", "allgather", "allreduce", "gather", "scatter":
        for allocate in np.empty, comm.empty:
            x = allocate(3 * 2**16, int)
            x[:] = 7
            root = {"root": int(collective == "gather")} if "all" not in collective else {}
            time.sleep(0.01 * (comm.rank == 1))
            result = getattr(comm, collective)(x, **root)
            result = x.copy() if result is x else result
            x[:] = -1
            if collective == "gather" and comm.rank != 1:
                assert result is None
            else:
                assert (result == (21 if collective == "allreduce" else 7)).all()


@pytest.mark.parametrize(
    ("size", "check"),
    [
        (1, one_rank),
        (2, persistent_requests_start_in_any_order),
        (2, dropped_references),
        (2, unsigned_extremes),
        (3, in_place_with_gaps),
        (3, in_place_with_an_idle_rank),
        (3, output_at_the_front_of_a_longer_array),
        (3, empty_arrays),
        (3, persistent_requests_read_their_input_at_each_start),
        (3, modes_mixed),
        (3, strides),
        (3, padded_records),
        (3, a_rank_runs_ahead),
        (3, input_overwritten_at_once),
        (2, same_bits_on_every_rank),
        (4, same_bits_on_every_rank),
        (5, same_bits_on_every_rank),
        (4, in_place_with_nothing_ahead_and_much_behind),
        (4, in_place_reduce_picked_by_size),
        (4, operand_order),
        (4, reduce_leaves_inputs_alone),
        (5, two_groups_and_one_direction),
    ],
)
def test_known_fault(ranks, size, check):
    ranks(size, check)


HUGE = 2**31 + 8
MARKS = [0, 2**30, 2**31 - 1, 2**31, HUGE - 1]


def free_bytes():
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return 1024 * int(fields["MemAvailable"].split()[0])


def past_2_gib(comm, how):
    x = np.zeros(HUGE, np.uint8)  # pages that are only read take no memory
    if comm.rank == 0:
        x[MARKS] = 1, 2, 3, 4, 5
    elif how == "block":
        x[:: 2**16] = 99
    if how == "object":
        x = comm.objects.bcast({"x": x} if comm.rank == 0 else None)["x"]
    elif comm.rank == 0:
        comm.alltoallv(x, [0, HUGE])
    else:
        comm.alltoallv(x[:0], [0, 0], x)
    return len(x), x[MARKS].tolist(), np.count_nonzero(x)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["block", "object"])
def test_past_2_gib(ranks, how):
    if free_bytes() < 1.5 * HUGE:
        pytest.skip("this needs 3 GiB of free memory")
    assert ranks(2, past_2_gib, how, timeout=100) == [(HUGE, [1, 2, 3, 4, 5], 5)] * 2
