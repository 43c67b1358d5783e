"""Axes, shuffles, halos and messages that tell their form, over MPI and across two hosts."""

import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parents[1]
PROGRAM = """
import numpy as np
import axis_trials, halo_trials, shuffle_trials

for module, count in (axis_trials, 25), (halo_trials, 6), (shuffle_trials, 5):
    module.trials(comm, 100 + comm.size, count)

rank, size = comm.rank, comm.size
whole = np.arange(60 * size * 300 * size).reshape(-1, 300 * size)  # blocks of several packets
columns = comm.alltoall(np.split(whole, size)[rank], split_axis=1)
assert np.array_equal(columns, np.split(whole, size, 1)[rank])
keys, halves = comm.shuffle(columns.ravel() % size, columns.ravel(), columns.ravel() / 2)
assert np.array_equal(np.sort(keys), whole.ravel()[rank::size]) and np.array_equal(halves * 2, keys)
for rows in 2, 30_000:
    records = np.full((rows + rank, 2), rank, "f8,>i2")
    request = comm.nonblocking.send(records, (rank + 1) % size, tag=rank)
    left = (rank - 1) % size
    assert comm.probe() == (left, left, records.dtype, (rows + left, 2))
    assert np.array_equal(comm.recv(), np.full((rows + left, 2), left, records.dtype))
    request.wait()
"""


def test_over_mpi(routed):
    def program(comm, source):
        exec(source, {"comm": comm})
        return comm.rank

    assert routed(2, program, PROGRAM) == [0, 1]


@pytest.mark.slow
def test_across_two_hosts(hosts, jobs):
    script = jobs.script(f"sys.path.insert(0, {str(TESTS)!r})\ncomm = roundel.world()\n{PROGRAM}")
    before = hosts.sent()
    done = jobs.run(*hosts.command((2, 2), sys.executable, script, interleaved=True))
    assert (done.returncode, done.stderr) == (0, "")
    assert all(
        now - then > 4 * 60 * 300 * 8 for now, then in zip(hosts.sent(), before, strict=True)
    )
