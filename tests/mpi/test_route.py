"""Messages over the MPI route, at the lengths and in the states where it changes its ways."""

import random
import time

import numpy as np
import pytest
from oracle import MODES, Trial

import roundel
from roundel.algorithms.collectives import COLLECTIVES
from roundel.engine.native import abort
from roundel.runtime.faults import Code

CELL, PIECE, TAGS = 64 << 10, 32 << 20, 1024


def pattern(nbytes, seed):
    return np.resize(np.random.default_rng(seed).integers(256, size=4099, dtype=np.uint8), nbytes)


def await_file(path):
    """A wait in which this thread calls neither Roundel nor MPI."""
    deadline = time.monotonic() + 20
    while not path.exists():
        assert time.monotonic() < deadline, f"{path.name} never happened"
        time.sleep(0.002)


def places(comm):
    return list(comm._group.job.cluster.local_ranks)


def test_the_setting_leaves_no_memory_shared(routed):
    assert routed(2, places) == [[0, -1], [-1, 0]]


def every_collective(comm):
    for turn, collective in enumerate(COLLECTIVES):
        for shift, rows in enumerate([0, 3, 5000, 30_000], turn):
            trial = Trial(comm, collective, rows, root=shift % comm.size, in_place=shift % 2 == 0)
            trial.run(MODES[shift % 3])


def test_every_collective(routed):
    routed(3, every_collective)


def bundles(comm):
    for mode, rows in zip(MODES, [3, 30, 30_000], strict=True):
        Trial(comm, "alltoallv", rows, in_place=rows == 30).run(mode, algorithm="two_level")


def test_an_alltoallv_with_bundles(routed):
    routed(3, bundles)


def exchange(comm, lengths):
    peer = 1 - comm.rank
    for length in lengths:
        room = np.full(length + 8, 7, np.uint8)
        comm.sendrecv(pattern(length, comm.rank), peer, room[:length], None)
        assert np.array_equal(room[:length], pattern(length, peer)), length
        assert (room[length:] == 7).all()


def test_lengths_around_each_limit(routed):
    routed(2, exchange, [0, 1, 24, 25, CELL - 1, CELL, CELL + 1, PIECE, PIECE + 1])


@pytest.mark.thorough
def test_a_block_past_2_gib(routed):
    def main(comm):
        x = np.empty(2**28 + 1, np.uint64)
        starts = range(0, len(x), 2**20)
        for start in starts if comm.rank == 0 else ():
            x[start : start + 2**20] = np.arange(start, min(start + 2**20, len(x))) + 1
        comm.bcast(x)
        parts = ((start, x[start : start + 2**20]) for start in starts)
        return all(np.array_equal(part, np.arange(len(part)) + at + 1) for at, part in parts)

    assert routed(2, main, timeout=100) == [True, True]


def scattered_messages(comm, parts, rows):
    def shuffled(s):
        """Rank 0 sends from many pieces of memory into one."""
        peer, ours = 1 - s.rank, s.input[0].split(parts)
        theirs = s.output[peer].split(parts)
        s.copy(s.input[0], s.output[s.rank])
        if s.rank == 0:
            s.send([*ours[1::2], *ours[::2]], peer)
            s.recv(theirs, peer)
        else:
            s.send(ours, peer)
            staged = s.scratch([*theirs[1::2], *theirs[::2]])
            s.recv(staged, peer)
            s.fence()  # keeps the receive from being merged with the copy
            s.copy(staged, [*theirs[1::2], *theirs[::2]])

    def backwards(s):
        peer = 1 - s.rank
        s.copy(s.input[0], s.output[s.rank])
        s.send(list(s.input[0].split(parts))[::-1], peer)
        s.recv(list(s.output[peer].split(parts))[::-1], peer)

    for function in (shuffled, backwards):
        Trial(comm, "allgather", rows).run(
            "blocking", algorithm=roundel.algorithm("allgather")(function)
        )


@pytest.mark.parametrize(("parts", "rows"), [(4, 200_000), (64, 100_001)])
def test_messages_in_several_pieces_of_memory(routed, parts, rows):
    routed(2, scattered_messages, parts, rows)


def objects_and_groups(comm):
    values = comm.objects.allgather({"rank": comm.rank, "long": bytes([comm.rank]) * 3 * CELL})
    assert [value["long"] for value in values] == [bytes([rank]) * 3 * CELL for rank in range(3)]
    with comm.intercomm(comm.rank == 1) as inter:
        return int(inter.allreduce(10**comm.rank))


def test_objects_and_two_groups(routed):
    assert routed(3, objects_and_groups) == [10, 101, 10]


def run_ahead(comm):
    x = np.empty(512, np.int64)
    if comm.rank:
        time.sleep(0.1)
    for turn in range(3000):
        x[:] = turn if comm.rank == 0 else -1
        assert (comm.bcast(x) == turn).all()


def test_a_root_that_runs_ahead(routed):
    routed(2, run_ahead)


def many_long_messages(comm):
    rows = np.arange(TAGS + 100, dtype=np.uint16)[:, None].repeat(CELL // 2 + 1, 1)
    x = rows if comm.rank == 0 else np.zeros_like(rows)
    roundel.wait_all([comm.nonblocking.bcast(row) for row in x])
    return np.array_equal(x, rows)


def test_more_long_messages_than_tags(routed):
    assert routed(2, many_long_messages) == [True, True]


def send_and_leave(comm, folder):
    for length in (8, 20_000, CELL, 4 * CELL):
        if comm.rank == 0:
            comm.send(pattern(length, 0), 1)
            await_file(folder / str(length))
        else:
            assert np.array_equal(comm.recv(np.empty(length, np.uint8), 0), pattern(length, 0))
            (folder / str(length)).touch()


def test_a_message_needs_no_further_call_of_its_sender(routed, tmp_path):
    routed(2, send_and_leave, tmp_path)


def overlap(comm, done):
    request = comm.nonblocking.allreduce(np.full(500_000, comm.rank + 1))
    if comm.rank == 0:
        await_file(done)
    result = request.wait()
    done.touch()
    return set(result.tolist())


def test_requests_advance_in_the_background(routed, tmp_path):
    assert routed(2, overlap, tmp_path / "done") == [{3}, {3}]


def disagree(comm, length):
    with comm.dup() as other, pytest.raises(roundel.MismatchError) as caught:
        other.allreduce(np.zeros(length, ["float32", "int32"][comm.rank]))
    return str(caught.value)


@pytest.mark.parametrize("length", [1, 500_000])
def test_a_mismatch_shows_both_calls(routed, length):
    for text in routed(2, disagree, length):
        assert f"rank 0: allreduce(float32[{length}]" in text
        assert f"rank 1: allreduce(int32[{length}]" in text


def wait_twice(comm, late):
    x = np.full(500_000, comm.rank + 1)
    if comm.rank == 1:
        await_file(late)
        return set(comm.allreduce(x).tolist())
    request = comm.nonblocking.allreduce(x)
    with pytest.raises(TimeoutError, match="rank 1 has not arrived"):
        request.wait(timeout=0.05)
    x[:] = 0
    late.touch()
    return set(request.wait().tolist())


def test_a_request_goes_on_after_a_time_out(routed, tmp_path):
    assert routed(2, wait_twice, tmp_path / "late") == [{3}, {3}]


def abort_at_any_moment(comm, length, rounds):
    """A rank gets the right result or an error, and after either its arrays are its own."""
    moments, errors = random.Random(5), 0
    right = np.concatenate([pattern(length, rank) for rank in range(comm.size)])
    x, out = np.empty(length, np.uint8), np.empty_like(right)
    for turn in range(rounds):
        x[:] = np.split(right, comm.size)[comm.rank]
        delay = moments.choice([0, 1e-4, 1e-3, 5e-3]) * moments.random()
        with comm.dup() as other:
            request = other.nonblocking.allgather(x, out)
            if comm.rank == turn % comm.size:
                deadline = time.monotonic() + delay
                while time.monotonic() < deadline and not request.test():
                    pass
                abort(request, Code.GAVE_UP, b"the test")
            try:
                assert np.array_equal(request.wait(), right)
            except roundel.RankFailedError:
                errors += 1
        x[:], out[:] = 0, 1
        comm.barrier()
        assert out.min() == out.max() == 1
    exchange(comm, [length])
    return errors


@pytest.mark.parametrize(
    ("length", "rounds"), [(2 << 20, 40), pytest.param(3 * PIECE, 16, marks=pytest.mark.slow)]
)
def test_an_aborted_long_message_harms_nobody(routed, length, rounds):
    assert all(routed(2, abort_at_any_moment, length, rounds))
