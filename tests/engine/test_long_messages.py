"""Swap buffers, the multicast buffer, and the trials between streaming and pulling."""

import itertools
import os

import numpy as np
import pytest
from scenarios import job_of, run

import roundel
from roundel.engine import _native

KIB, MIB = 2**10, 2**20


def noise(nbytes, *seed):
    return np.random.default_rng(seed).integers(1, 256, nbytes, np.uint8)


def front_of_multicast_buffer(comm, nbytes):
    segment = job_of(comm).segment
    start = segment.layout.multicast_buffers + comm.rank * segment.layout.multicast_bytes
    return os.pread(segment.fd, nbytes, start)


@pytest.mark.parametrize("portable", [True, False])
def test_two_ranks_exchange_at_every_alignment(portable):
    def main(comm):
        _native.choose_kernels(portable)
        sources = [noise(400 * KIB, rank) for rank in range(2)]
        other = 1 - comm.rank
        for call in range(300):  # enough for every kind of trial
            _native.set_cache_bytes(call // 150 << 30)
            start, length = call % 67, 200 * KIB + 61 * call
            lengths = [length, length if call % 5 else length // 3 + call]
            target = np.zeros(lengths[other] + 200, np.uint8)
            out = target[start + 1 :][: lengths[other]]
            comm.sendrecv(sources[comm.rank][call:][: lengths[comm.rank]], other, out, other)
            assert np.array_equal(out, sources[other][call:][: len(out)])
            assert np.count_nonzero(target) == len(out)

    run(main, 2)


@pytest.mark.parametrize("shared", [False, True])
def test_trials_change_no_result(ranks, shared):
    def main(comm):
        x, out = ((comm.empty if shared else np.empty)(50_001, np.int64) for _ in range(2))
        for call in range(140):
            x[:] = np.arange(len(x)) * (comm.rank + call)
            comm.allreduce(x, out)
            assert np.array_equal(out, np.arange(len(x)) * (1 + 2 * call))

    ranks(2, main)


def test_a_rank_that_has_sent_all_its_swap_buffers_away_goes_on(ranks):
    def main(comm):
        for sender in (0, 1, 1, 0):
            for nbytes in (25, 5000, 64 * KIB, 300 * KIB) * 3:
                if comm.rank == sender:
                    comm.send(noise(nbytes, nbytes), 1 - sender)
                else:
                    out = np.empty(nbytes, np.uint8)
                    comm.recv(out, sender)
                    assert np.array_equal(out, noise(nbytes, nbytes))
            both = comm.allgather(noise(MIB, comm.rank))
            assert np.array_equal(both, np.concatenate([noise(MIB, 0), noise(MIB, 1)]))

    ranks(2, main)


def test_a_block_for_several_peers_is_written_once():
    @roundel.algorithm("allgather")
    def by_sends(s):
        """The catalogue's would publish a short block."""
        s.copy(s.input[0], s.output[s.rank])
        for peer in set(range(s.size)) - {s.rank}:
            s.send(s.input[0], peer)
            s.recv(s.output[peer], peer)

    def main(comm):
        for nbytes, algorithm in (8 * KIB, by_sends), (64 * KIB + 1, "direct"), (MIB + 3, "direct"):
            blocks = [noise(nbytes, rank, nbytes) for rank in range(comm.size)]
            out = comm.allgather(blocks[comm.rank], algorithm=algorithm)
            assert np.array_equal(out, np.concatenate(blocks))
            assert front_of_multicast_buffer(comm, nbytes) == blocks[comm.rank].tobytes()

    run(main, 4)


def test_a_staged_block_is_read_from_the_multicast_buffer():
    def main(comm):
        job_of(comm).engine.force_way(4)
        nbytes, other = 200 * KIB + 1, 1 - comm.rank
        inputs = [noise(2 * nbytes, rank).reshape(2, -1) for rank in range(2)]
        assert np.array_equal(comm.alltoall(inputs[comm.rank]), [x[comm.rank] for x in inputs])
        assert front_of_multicast_buffer(comm, nbytes) == inputs[comm.rank][other].tobytes()

    run(main, 2)


def test_crowded_ranks_try_staging_and_it_changes_no_result():
    def main(comm):
        base, staged = np.arange(3 * 20_001), False
        for call in range(60):
            out = comm.reduce_scatter(base * (comm.rank + call))
            assert np.array_equal(out, np.split(base, 3)[comm.rank] * (3 + 3 * call))
            staged |= any(front_of_multicast_buffer(comm, 64))
        return staged

    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert all(run(main, 3))
    finally:
        os.sched_setaffinity(0, cores)


def test_the_root_of_a_short_bcast_waits_for_nobody(ranks):
    def main(comm):
        x = np.full(32 * KIB, comm.rank == 0)
        if comm.rank == 3:
            comm.recv(np.empty(0), 0)
        comm.bcast(x, algorithm="direct")
        if comm.rank == 0:
            comm.send(np.empty(0), 3)
        return x.all()

    assert all(ranks(4, main))


def test_requests_that_overfill_the_multicast_buffer_keep_their_own_bytes(ranks):
    def main(comm):
        lengths = [9 * KIB, 5 * MIB, *[250 * KIB + 1] * 20]
        start = comm.nonblocking.allgather
        if comm.rank:  # so that none of rank 0's requests ends before the last starts
            comm.recv(np.empty(0), 0)
        requests = [
            start(np.full(nbytes, 10 * call + comm.rank, np.uint8), algorithm="direct")
            for call, nbytes in enumerate(lengths)
        ]
        for peer in range(1, comm.size) if comm.rank == 0 else ():
            comm.send(np.empty(0), peer)
        for call in np.random.default_rng(comm.rank).permutation(len(lengths)):
            rows = requests[call].wait().reshape(comm.size, -1)
            assert np.all(rows == 10 * call + np.arange(comm.size)[:, None])

    ranks(4, main)


def test_runs_of_any_length_and_alignment_are_copied_whole():
    """In the cache and past it: to a peer, from it, and from one layout to another."""

    def view(rows, length, start, gap):
        whole = np.zeros((rows, start + length + gap), np.uint8)
        return whole, whole[:, start : start + length]

    def main(comm):
        random = np.random.default_rng(0)
        for call, length in enumerate([8, 64, 65, 80, 128, 200, 512, 4095, 4096, 8192, 70_000] * 4):
            _native.set_cache_bytes(call % 2 << 30)
            rows, (start, gap) = (
                4 * (150_000 // length),
                random.integers(1, 5, 2) * (call // 22 * 15 + 1),
            )
            sources = [
                noise(rows * (start + length), call, rank).reshape(rows, -1) for rank in (0, 1)
            ]
            blocks = [np.split(source[:, start:], 2)[comm.rank] for source in sources]
            whole, out = view(rows, length, gap, start)
            comm.alltoall(sources[comm.rank][:, start:], out)
            assert np.array_equal(out, np.concatenate(blocks))
            assert np.count_nonzero(whole) == out.size
            whole, out = view(rows // 2, 2 * length, gap, start)
            comm.alltoall(sources[comm.rank][:, start:], out, concat_axis=1)
            assert np.array_equal(out, np.hstack(blocks))
            assert np.count_nonzero(whole) == out.size

    run(main, 2)


@pytest.mark.parametrize("size", [2, 3])
def test_each_way_when_it_is_forced(ranks, size):
    """The ranks need not agree on it. `enum rd_way` has pulling, two streamings and staging."""

    def main(comm):
        engine = job_of(comm).engine
        try:
            for way, make in itertools.product(range(4), (np.empty, comm.empty)):
                engine.force_way(1 + (way + (make is np.empty) * comm.rank) % 4)
                for rows in (9000, 100_003, 700_001):
                    x, base = make(comm.size * rows), np.arange(comm.size * rows) + way
                    x[:] = base + 0.25 * comm.rank
                    own = np.split(base, comm.size)[comm.rank]
                    wanted = np.concatenate([own + 0.25 * rank for rank in range(comm.size)])
                    assert np.array_equal(comm.alltoall(x), wanted)
                    total = comm.size * base + 0.25 * sum(range(comm.size))
                    assert np.array_equal(comm.allreduce(x), total)
                    assert np.array_equal(comm.bcast(x, root=1), base + 0.25)
        finally:
            engine.force_way(0)

    ranks(size, main)


def test_streams_that_skip_the_rest_of_the_ring_among_messages_that_do_not(ranks):
    def main(comm):
        lengths = np.random.default_rng(0).choice([30, 5000, 60_001, 65_537, 300_007, MIB], 150)
        engine = job_of(comm).engine
        try:
            engine.force_way(2)
            for turn, nbytes in enumerate(lengths):
                if turn % 40 == 39:
                    both = comm.allgather(noise(nbytes, turn, comm.rank))
                    assert np.array_equal(both[-nbytes:], noise(nbytes, turn, 1))
                elif comm.rank == 0:
                    comm.send(noise(nbytes, turn), 1)
                else:
                    assert np.array_equal(comm.recv(source=0), noise(nbytes, turn))
        finally:
            engine.force_way(0)

    ranks(2, main)
