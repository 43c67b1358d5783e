"""An alltoallv whose short blocks travel in bundles, and whose long ones go straight."""

import itertools
import json
import time

import numpy as np
import pytest
from jobs import ROUNDEL_RUN
from scenarios import MODES, call, job_of, raises

import roundel
from roundel.schedule.bundles import LONGEST_BUNDLED as LONGEST

NAMES = "bruck", "bruck_radix4", "two_level"
LENGTHS = 0, 0, 1, 24, LONGEST - 1, LONGEST, LONGEST + 1, 5000, 70_000


def blocks(lengths, sources, targets):
    pairs = itertools.product(sources, targets)
    return np.concatenate([np.arange(lengths[a, b]) * 3 + 7 * a + 31 * b for a, b in pairs]).astype(
        np.uint8
    )


def mixed_lengths(comm):
    random, everyone, me = np.random.default_rng(comm.size), range(comm.size), [comm.rank]
    for name, mode, form in itertools.product(NAMES, MODES, ["apart", "strided", "in place"]):
        lengths = random.choice(LENGTHS, (comm.size, comm.size))
        if form == "in place":
            lengths = np.triu(lengths) + np.triu(lengths, 1).T
        x, expected = blocks(lengths, me, everyone), blocks(lengths, everyone, me)
        out = x if form == "in place" else np.zeros_like(expected)
        if form == "strided":
            x, out = np.repeat(x, 2)[::2], np.repeat(out, 3)[::3]
        counts = {"counts": lengths[comm.rank], "recv_counts": lengths[:, comm.rank]}
        call(comm, mode, "alltoallv", x, out=out, algorithm=name, **counts)
        assert np.array_equal(out, expected), (name, mode, form)
    for _ in range(5):  # one remembered call, whose blocks change sides of the limit
        lengths = random.choice(LENGTHS, (comm.size, comm.size))
        got = comm.alltoallv(blocks(lengths, me, everyone), lengths[comm.rank], algorithm="bruck")
        assert np.array_equal(got, blocks(lengths, everyone, me))


@pytest.mark.parametrize("size", [1, 2, 5, 8])
def test_blocks_on_both_sides_of_the_limit(ranks, size):
    ranks(size, mixed_lengths)


def messages_sent(comm, lengths):
    counts = np.roll(lengths, comm.rank)
    x, engine = np.zeros(sum(lengths), np.uint8), job_of(comm).engine
    before = engine.counts()
    comm.alltoallv(x, counts, recv_counts=np.roll(lengths[::-1], comm.rank + 1), algorithm="bruck")
    return tuple(np.subtract(engine.counts(), before)[:2])


def test_only_a_long_block_costs_a_message_of_its_own(ranks):
    assert ranks(8, messages_sent, [LONGEST] * 8) == [(3, 3)] * 8
    assert ranks(8, messages_sent, [0, LONGEST + 1, 0, 0, 0, 9000, 1, 0]) == [(5, 5)] * 8


def wrong_counts(comm):
    """Rank 3's block gets to rank 2 by way of others, if it is short."""
    pairs = [(8, 0), (0, 8), (8, 9), (8, 5000), (5000, 8), (5000, 0), (70_000, 8), (5000, 5001)]
    for (sent, expected), mode in zip(pairs, itertools.cycle(MODES)):
        counts, recv_counts = [4] * comm.size, [4] * comm.size
        counts[2] = sent if comm.rank == 3 else 4
        recv_counts[3] = expected if comm.rank == 2 else 4
        x, options = np.zeros(sum(counts), np.uint8), {"recv_counts": recv_counts}
        with comm.dup() as own:
            with raises(roundel.MismatchError, "rank 3", "rank 2", f"{sent}", f"{expected}"):
                call(own, mode, "alltoallv", x, counts, algorithm="bruck", **options)
                assert comm.rank != 2
                own.barrier()
            comm.barrier()


def test_counts_that_differ_are_found_whichever_way_the_block_takes(ranks):
    ranks(5, wrong_counts)


def leaves_early(comm):
    """Ranks close the communicator while their blocks are still with one that is slow."""
    with comm.dup() as own:
        x = np.full(comm.size, comm.rank)
        ones = [1] * comm.size
        request = own.persistent.alltoallv(x, ones, recv_counts=ones, algorithm="bruck")
        for turn in range(20):
            x += 1
            time.sleep(0.002 * (turn % comm.size == comm.rank))
            assert (request.start().wait() == np.arange(comm.size) + turn + 1).all()
        request.close()
    for _ in range(20):
        with comm.dup() as own:
            got = own.alltoallv(x.copy(), ones, recv_counts=ones, algorithm="bruck")
        assert (got == np.arange(comm.size) + 20).all()


def test_a_sender_may_leave_before_its_block_arrives(ranks):
    ranks(8, leaves_early)


@pytest.mark.slow
def test_every_front_end_where_bundles_are_the_default(jobs, tmp_path):
    machine = {"latency": 1e-9, "bandwidth": 1e12, "overhead": 1e-4}
    (tuning := tmp_path / "tuning.json").write_text(json.dumps({"version": 1, "machine": machine}))
    script = jobs.script("""
        import numpy as np
        from roundel import MPI
        comm, size = roundel.world(), 16
        assert ": bruck, which bundles" in comm.explain("alltoallv", np.zeros(size))
        dest = np.repeat(np.arange(size), [1, 0, 100, 2] * 4)
        keys, values = comm.shuffle(dest, dest + 100 * comm.rank, dest / 2)
        rows = [1, 0, 100, 2][comm.rank % 4]
        assert (keys == np.repeat(np.arange(size), rows) * 100 + comm.rank).all()
        assert len(values) == size * rows and (values == comm.rank / 2).all()

        out = np.full((size, 200), -1)
        sent = [dest + 100 * comm.rank, [1, 0, 100, 2] * 4]
        MPI.COMM_WORLD.Alltoallv(sent, [out, ([rows] * size, range(0, out.size, 200))])
        assert (out[:, :rows].ravel() == keys).all() and (out[:, rows:] == -1).all()
    """)
    done = jobs.run(*ROUNDEL_RUN, "-n", 16, script, env={"ROUNDEL_TUNING": str(tuning)})
    assert done.returncode == 0, done.stderr
