import gc
import multiprocessing
import os
import subprocess
import sys
import time

import numpy as np
from scenarios import die, raises, run, survivors_of

from roundel import RankFailedError


def test_forks_and_subprocesses_leave_running_requests_alone():
    def main(comm):
        shared = comm.empty(100_000)
        shared[:] = comm.rank + 1
        time.sleep(0.2 * comm.rank)
        requests = [comm.nonblocking.allreduce(x) for x in (shared, np.array(shared))]
        if (child := os.fork()) == 0:
            with raises(RuntimeError, "fork of a rank"):
                comm.barrier()
            with raises(RuntimeError, "fork of a rank"):
                comm.empty(100_000)
            assert np.all(shared == comm.rank + 1)
            comm.close()
            del shared, requests
            gc.collect()
            sys.exit(5)  # through the exit handlers
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 5
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(abs, [-1, -2]) == [1, 2]
        listing = subprocess.check_output(["ls", "-l", "/proc/self/fd"], close_fds=False, text=True)
        assert "roundel" not in listing
        assert all(np.all(request.wait() == 3) for request in requests)
        return comm.allreduce(shared)[-1]

    assert run(main, 2) == [3, 3]


def test_a_fork_that_lives_on_does_not_hide_its_ranks_death():
    def main(comm):
        if comm.rank == 1:
            if os.fork() == 0:
                time.sleep(60)
                os._exit(0)
            die()
        with raises(RankFailedError, "rank 1"):
            comm.barrier()

    survivors_of(run(main, 2, keep_going=True), 1)
