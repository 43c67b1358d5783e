"""A publication is written once, and is still an ordinary message to each of its readers."""

import time

import numpy as np
import pytest
from scenarios import MODES, call, die, raises, run

import roundel
from roundel import MismatchError, RankFailedError
from roundel.engine import segment
from roundel.engine.native import group_of

KIB = 2**10


def noise(nbytes, *seed):
    return np.random.default_rng(seed).integers(1, 256, nbytes, np.uint8)


def counted(comm, action):
    """The messages that a repeated call sends, and its writes to shared memory."""
    engine, counts = group_of(comm).job.engine, []
    for _ in range(4):
        comm.barrier()
        before = engine.counts()
        action()
        sent, _, writes, _ = np.subtract(engine.counts(), before).tolist()
        counts.append((sent, writes))
    return min(counts)  # now and then a rank also hands back credit, or asks after a late peer


@roundel.algorithm("allgather")
def after_a_greeting(s):
    """Rank 0 has had one more message than the other readers."""
    if s.rank:
        s.send([], 0)
    others = [rank for rank in range(s.size) if rank != s.rank]
    s.publish(s.input[0], others[2:] + others[:2])
    for peer in others:
        if s.rank == 0:
            s.recv([], peer)
        s.recv(s.output[peer], peer)
    s.copy(s.input[0], s.output[s.rank])


@pytest.mark.parametrize("nbytes", [8, 1000])
def test_a_short_call_costs_a_rank_one_write(ranks, nbytes):
    def main(comm):
        x = np.zeros(nbytes, np.uint8)
        out, total = np.zeros(comm.size * nbytes, np.uint8), x.copy()
        assert counted(comm, lambda: comm.bcast(x))[1] <= 1
        assert counted(comm, lambda: comm.allgather(x, out))[1] == 1
        assert counted(comm, lambda: comm.allreduce(x, total))[1] == 1
        return counted(comm, lambda: comm.allgather(x, out, algorithm=after_a_greeting))

    assert ranks(6, main) == [(5, 1)] + [(6, 3)] * 5


def test_the_limits_that_selection_is_told_are_the_engines(ranks):
    def main(world):
        def writes(comm, nbytes):
            x = np.zeros(nbytes, np.uint8)
            return counted(comm, lambda: comm.bcast(x, algorithm="direct"))[1]

        longest, fewest = segment.LONGEST_RECORD, segment.FEWEST_READERS
        eager = segment.lay_out(world.size, 0).longest_eager
        found = [writes(world, longest), writes(world, longest + 1)]
        for readers, nbytes in (fewest, 8), (fewest - 1, 8), (1, eager), (1, eager + 1):
            with world.split(world.rank <= readers) as comm:
                found.append(writes(comm, nbytes))
        return found

    root, reader, *_ = ranks(6, main)
    assert root[:5] == [1, 5, 1, 2, 1]
    assert [bool(answers) for answers in reader] == [False, True, False, False, False, True]


def test_a_root_that_runs_ahead_goes_on_with_packets(ranks):
    def main(comm):
        lengths = [0, 8, 24, 25, 3000, 40 * KIB, 64 * KIB] * 30 + [8] * 400
        if comm.rank == 2:
            time.sleep(0.1)
        for turn, nbytes in enumerate(lengths):
            x = noise(nbytes, turn)
            assert np.array_equal(comm.bcast(x if comm.rank == 0 else 0 * x, algorithm="direct"), x)

    ranks(5, main)


def test_ranks_pass_over_the_records_for_others(ranks):
    def main(world):
        for turn, absent in enumerate([1, 4, 2]):
            with world.split(world.rank == absent) as comm:
                for number in range(0 if world.rank == absent else 100 * turn + 50):
                    got = comm.allgather(np.array([number, comm.rank]))
                    assert got.tolist() == [n for rank in range(4) for n in (number, rank)]
            assert world.allgather(np.array([turn])).tolist() == [turn] * 5

    ranks(5, main)


@pytest.mark.parametrize("mode", MODES)
def test_strided_arrays_are_published(ranks, mode):
    def main(comm):
        x = noise(6000, comm.rank)[::-3]
        expected = np.concatenate([noise(6000, rank)[::-3] for rank in range(comm.size)])
        assert np.array_equal(call(comm, mode, "allgather", x), expected)

    ranks(5, main)


def test_a_record_is_read_after_the_text_of_its_signature():
    def main(comm):
        comm.bcast(np.zeros(1))
        time.sleep(0.1 * bool(comm.rank))
        with raises(MismatchError, "int16[1, 7]", "float32[3]"):
            comm.bcast(np.zeros(3, np.float32) if comm.rank else np.zeros((1, 7), np.int16))
            comm.barrier()

    run(main, 5)


def test_two_roots_that_only_publish_are_found_out():
    def main(comm):
        x = np.zeros(1)
        for root in 0, 1:
            comm.bcast(x, root=root)
        with raises(MismatchError, "root=0", "root=1"):
            comm.bcast(x, root=int(comm.rank == 1))
            comm.barrier()

    run(main, 5)


def test_what_a_rank_published_before_it_left_is_read():
    def main(world):
        comm = world.dup()
        comm.bcast(np.zeros(1))
        if world.rank:
            time.sleep(0.2)
        got = [comm.bcast(np.array([0 if world.rank else turn]))[0] for turn in range(20)]
        comm.close()
        return got

    assert run(main, 5) == [list(range(20))] * 5


def test_a_dead_reader_holds_no_record():
    def main(world):
        x = np.zeros(1)
        world.bcast(x)
        world.barrier()
        if world.rank == 4:
            time.sleep(0.2)
            die()
        with raises(RankFailedError, "rank 4"):
            world.bcast(x)
            world.barrier()
        comm = world.shrink()
        for _ in range(200):
            comm.bcast(x)
            comm.barrier()
        return counted(comm, lambda: comm.bcast(x))

    assert run(main, 5, keep_going=True)[0] == (3, 1)


def test_the_empty_blocks_of_a_sparse_alltoallv_are_one_write(ranks):
    def main(comm):
        sent, received = np.zeros((2, comm.size), int)
        sent[(comm.rank + 2) % comm.size] = received[comm.rank - 2] = 3
        x, out = np.full(3, comm.rank), np.zeros(3, int)
        found = counted(comm, lambda: comm.alltoallv(x, sent, out, recv_counts=received))
        assert out.tolist() == comm.alltoallv(x, sent).tolist() == [(comm.rank - 2) % comm.size] * 3
        return found

    assert ranks(6, main) == [(5, 2)] * 6


def test_a_block_that_only_its_sender_takes_for_empty_is_found_out():
    def main(comm):
        sent, received = np.zeros((2, comm.size), int)
        received[0] = comm.rank == 3
        with raises(MismatchError, "rank 0", "rank 3"):
            comm.alltoallv(np.zeros(0), sent, np.zeros(received[0]), recv_counts=received)
            comm.barrier()

    run(main, 5)
