"""The `ranks` fixture, on which most other tests rely to fail when they should."""

import os
import time

import pytest


def pid(comm):
    return os.getpid()


def test_ranks_are_reused_with_a_fresh_communicator(ranks):
    assert ranks(2, lambda comm, k: (comm.rank, comm.allreduce(k)), 3) == [(0, 6), (1, 6)]
    assert ranks(2, pid) == ranks(2, pid)


def test_a_failed_assertion_is_raised_and_the_pool_restarts(ranks):
    def check(comm):
        assert comm.rank + 40 == 40
        comm.barrier()

    before = ranks(2, pid)
    with pytest.raises(AssertionError, match=r"assert \(1 \+ 40\) == 40"):
        ranks(2, check)
    assert ranks(2, pid) != before


def test_a_task_that_hangs_times_out(ranks):
    ranks(2, pid)  # so that rank 0 has nothing left to import
    with pytest.raises(TimeoutError, match=r"ranks \[1\]"):
        ranks(2, lambda comm: time.sleep(600 * comm.rank), timeout=4)
    assert ranks(2, lambda comm: comm.size) == [2, 2]
