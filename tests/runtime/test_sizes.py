"""Calls whose sizes travel with the data."""

import itertools
import threading
from random import Random

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from programs import DTYPES, values
from scenarios import run

import roundel

ROWS = 0, 0, 1, 2, 7, 600, 9000, 40_000


def same(result, expected):
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    assert np.array_equal(result, expected)


def scatters_of_any_form(comm):
    """The other ranks make the very same call each time."""
    rank, size, common = comm.rank, comm.size, Random(0)
    forms = [(dtype, ()) for dtype in [*DTYPES, np.dtype([]), np.dtype(">m8[25us]")]]
    forms += itertools.product(["f8", "u1, f4"], [(3,), (0,), (2, 0), (1,) * 30, (70, 70)])
    for turn, (dtype, row_shape) in enumerate(forms * 2):
        root, counts = turn // len(forms), common.choices([0, 1, 4], k=size)
        for name, rows in ("scatter", [counts[0]] * size), ("scatterv", counts):
            shape = sum(rows), *row_shape
            x = values(dtype, shape, turn) if np.dtype(dtype).itemsize else np.empty(shape, dtype)
            given = (x, rows)[: 1 + (name == "scatterv")] if rank == root else (None,)
            expected = np.split(x, np.cumsum(rows))[rank]
            out = np.zeros_like(expected) if (turn + rank) % 4 == 0 else None
            same(getattr(comm, name)(*given, out=out, root=root), expected)


@pytest.mark.parametrize("size", [2, 3])
def test_a_scatter_tells_its_dtype_and_shape(ranks, size):
    ranks(size, scatters_of_any_form)


def sizes_that_change(comm, name, seeds):
    rank, size = comm.rank, comm.size
    for seed in seeds:
        common, own = Random(seed), Random(f"{seed} on {rank}")
        table = [common.choices(ROWS, k=size) for _ in range(size)]
        row_shape = common.choice([(), (), (), (2,), (0,)])
        target = rank if name == "alltoallv" else 0

        def block(source, target, table=table, row_shape=row_shape, seed=seed):
            return values("f8", (table[source][target], *row_shape), seed, source, target)

        blocks, keywords = [block(source, target) for source in range(size)], {}
        x, counts = blocks[rank], [*map(len, blocks)]
        if name == "alltoallv":
            x = np.concatenate([block(rank, other) for other in range(size)])
            keywords["counts"] = table[rank]
        starts = np.cumsum([0, *counts[:-1]])
        if own.random() < 0.25:
            starts = sum(counts) + size - np.cumsum(counts) - np.arange(size)
            keywords["recv_displs" if name == "alltoallv" else "displs"] = starts
        end = max(
            (at + count for at, count in zip(starts, counts, strict=True) if count), default=0
        )
        how = own.choice(["no out", "no out", "out", "strided", "in place", "overlapping"])
        whole = np.full((2 * (end + len(x)) + 4, *row_shape), -1.0)
        out = {"no out": None, "strided": whole[::2]}.get(how, whole)
        if how in ("in place", "overlapping"):
            place = whole[starts[rank] if how == "in place" else 1 :][: len(x)]
            place[...], x = x, place
        expected = np.zeros((end, *row_shape)) if out is None else whole.copy()
        is_served = name != "gatherv" or rank == 1
        for start, each in zip(starts, blocks, strict=True) if is_served else ():
            expected[:: 1 + (how == "strided")][start:][: len(each)] = each
        keywords |= {"root": 1} if name == "gatherv" else {}
        result = getattr(comm, name)(x, out=out, **keywords)
        assert result is (out if is_served else None) or (is_served and out is None), seed
        if is_served or out is not None:
            same(result if out is None else whole, expected)


@pytest.mark.parametrize("name", ["gatherv", "allgatherv", "alltoallv"])
@pytest.mark.parametrize("size", [2, 3])
def test_sizes_change_from_call_to_call(ranks, size, name):
    ranks(size, sizes_that_change, name, range(100 * size, 100 * size + 60))


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["gatherv", "allgatherv", "alltoallv"])
def test_sizes_change_among_many_ranks(ranks, name):
    ranks(9, sizes_that_change, name, range(30))


def too_short(comm):
    for name, rows, displs in itertools.product(["gatherv", "allgatherv"], [2, 20_000], [0, 1]):
        call, x = getattr(comm, name), np.full(rows, comm.rank)
        keywords = {"displs": [0, rows, 2 * rows]} if displs else {}
        for room in 3 * rows, 3 * rows - 1, 0, 3 * rows:
            whole = np.full(3 * rows + 1, -1)
            if comm.rank == 0 and room < 3 * rows:
                with pytest.raises(ValueError, match="out has"):
                    call(x, whole[:room], **keywords)
                assert (whole == -1).all()
            elif call(x, whole[: 3 * rows], **keywords) is not None:
                assert_array_equal(whole, [*np.repeat([0, 1, 2], rows), -1])


def test_only_its_own_rank_hears_that_an_out_is_too_short(ranks):
    ranks(3, too_short)


def too_short_for_alltoallv(comm):
    whole = np.full(5, -1)
    for _ in range(2):
        with pytest.raises(ValueError, match="sent 4 rows, but out has 3"):
            comm.alltoallv(np.arange(4), [2, 2], whole[:3])
        assert (whole == -1).all()
        assert comm.alltoallv(np.arange(2), [1, 1], np.empty(3, int))[1] == comm.rank


def test_an_out_that_is_too_short_for_exchanged_counts(ranks):
    ranks(2, too_short_for_alltoallv)


@pytest.mark.parametrize("name", ["gatherv", "allgatherv"])
@pytest.mark.parametrize("odd", [np.ones(4, "i8"), np.ones((2, 2)), np.ones(0, "f4")])
def test_rows_of_another_form_are_a_mismatch(ranks, name, odd):
    def program(comm):
        call = getattr(comm, name)
        call(np.ones(4))
        with pytest.raises(roundel.MismatchError):
            call(odd if comm.rank else np.ones(4))
            comm.barrier()  # for a rank that has only sent

    ranks(2, program)


# Objects


def arrays_around_the_limit(seed):
    """Buffers of 64 KiB and more travel outside the pickle."""
    random, limit = Random(seed), 2**16
    frozen = values("u1", (limit + 1,), seed)
    frozen.flags.writeable = False
    parts = [
        *(values("u1", (length,), seed) for length in (0, limit - 1, limit, limit + 3)),
        values("f8", (100, 101), seed).T,
        values("f8", (40_000,), seed)[::2],
        values("c16", (70_000,), seed),
        frozen,
        bytearray(values("u1", (limit + 5,), seed)),
        "text" * 20_000,
    ]
    return random.sample(parts, random.choice([0, 1, 1, 3, len(parts)]))


def check_received(result, expected, given):
    assert_equal(result, expected)
    arrays = [part for part in given if isinstance(part, np.ndarray)]
    for part, model in zip(result, expected, strict=True):
        if isinstance(part, np.ndarray):
            assert part.flags.aligned and part.flags.writeable == model.flags.writeable
            assert not any(np.may_share_memory(part, array) for array in arrays)


def large_buffers(comm):
    objects, rank, ranks = comm.objects, comm.rank, range(comm.size)
    for turn in range(4):
        table = [[arrays_around_the_limit(100 * turn + 10 * a + b) for b in ranks] for a in ranks]
        mine = table[rank]
        for source, result in enumerate(objects.alltoall(mine)):
            check_received(result, table[source][rank], mine[rank])
        for source, result in enumerate(objects.allgather(mine[0])):
            check_received(result, table[source][0], mine[0])
        check_received(objects.scatter(mine, root=1), table[1][rank], mine[rank])


def test_values_with_any_mix_of_large_buffers(ranks):
    ranks(3, large_buffers)


def bare_arrays(comm):
    """Most of these travel without a pickle."""
    objects, rank, world = comm.objects, comm.rank, roundel.MPI.COMM_WORLD
    shapes = (), (0,), (2, 0), (3, 2), (1,) * 12, (1,) * 13, (2**16 - 1,), (2**16,)
    forms = [*itertools.product(DTYPES, [(3,)]), *itertools.product(["u1", "?", "c16"], shapes)]
    for turn, (dtype, shape) in enumerate(forms):
        both = [np.array(values(dtype, shape, turn, each)) for each in range(2)]
        x = both[rank]
        message = objects.recv(0) if rank else objects.send(x, 1) or x.copy()
        results = [
            message,
            world.bcast(x, root=1),
            *objects.allgather(x),
            *objects.alltoall([x, x]),
        ]
        for result, expected in zip(results, both * 3, strict=True):
            assert result.shape == shape and np.array_equal(result, expected)
            assert result.dtype.newbyteorder("=") == expected.dtype.newbyteorder("=")
            assert result.flags.carray and not np.may_share_memory(result, x)


def test_a_value_that_is_one_array(ranks):
    ranks(2, bare_arrays)


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


def unloadable_values(comm):
    value = Unloadable() if comm.rank == 1 else comm.rank
    for call in comm.objects.allgather, comm.objects.allreduce:
        with pytest.raises(ValueError, match="not a number"):
            call(value)
        assert comm.objects.allgather(comm.rank) == [*range(comm.size)]


@pytest.mark.parametrize("size", [3, pytest.param(17, marks=pytest.mark.slow)])
def test_a_value_that_cannot_be_loaded_fails_only_that_call(ranks, size):
    ranks(size, unloadable_values)


def among_many(comm):
    objects, rank, ranks = comm.objects, comm.rank, range(comm.size)
    for turn in range(3):
        every = [[rank, np.full(9000 * ((rank + turn) % 3), rank)] for rank in ranks]
        assert_equal(objects.allgather(every[rank]), every)
        assert_equal(objects.allgather(every[rank][1]), [array for _, array in every])
        assert_equal(objects.allreduce(np.arange(3)), comm.size * np.arange(3))
        assert objects.allgather(None) == [None] * comm.size
        assert objects.allreduce([rank]) == [*ranks]
        assert objects.allreduce(0) == 0
        assert objects.allreduce(rank, op="mean") == (comm.size - 1) / 2
        with pytest.raises(TypeError, match="unsupported operand"):
            objects.allreduce(None if rank == turn else 1)
        assert roundel.MPI.COMM_WORLD.scan([rank]) == [*range(rank + 1)]


@pytest.mark.slow
def test_values_among_so_many_ranks_that_they_go_through_one(ranks):
    ranks(17, among_many)


def test_a_value_that_cannot_be_pickled_ends_the_others_wait():
    def main(comm):
        comm.objects.allgather(comm.rank)
        try:
            comm.objects.allgather([np.ones(20_000), threading.Lock() if comm.rank == 1 else 0])
        except (TypeError, roundel.RoundelError) as error:
            return type(error)

    first, second = run(main, 2)
    assert issubclass(first, roundel.RoundelError) and second is TypeError
