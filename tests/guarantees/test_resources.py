"""benchmarks/resources.py measures the figures. These checks hold on any machine and load."""

import os
import resource
import time
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from scenarios import MODES, call, growth, job_of, kilobytes, raises, run, until

import roundel
from roundel.engine.native import MAX_REQUESTS


def test_a_waiting_rank_sleeps():
    def main(comm):
        shares = []
        for mode in MODES:
            call(comm, mode, "barrier")
            began = time.process_time()
            time.sleep(0.5 * comm.rank)
            call(comm, mode, "barrier")
            shares.append((time.process_time() - began) / 0.5)
        return max(shares)

    assert run(main, 2)[0] < 0.25


@pytest.mark.slow
def test_memory_stays_flat():
    def main(comm):
        x, persistent = np.ones(2), comm.persistent.alltoall(np.ones(2))

        def calls(_):
            comm.allreduce(x)
            comm.nonblocking.allgather(x).wait()
            persistent.start().wait()

        def communicators(_):
            with comm.dup() as inner:
                inner.allreduce(x)

        def errors(_):
            with comm.dup() as inner, suppress(roundel.MismatchError):
                inner.allreduce(np.ones(1 + comm.rank))

        job_of(comm).engine.force_way(3)  # streaming past the cache touches all of a ring buffer
        for root in range(2):
            comm.bcast(np.ones(1 << 20), root=root)
        job_of(comm).engine.force_way(2)
        return {
            "calls": growth(calls, 5000, 50_000),
            "shapes": growth(lambda i: comm.allreduce(np.ones((1, i % 70, i // 70))), 2000, 2000),
            "communicators": growth(communicators, 500, 1500),
            "errors": growth(errors, 500, 1500),
            "shared arrays": growth(lambda i: comm.empty(9000 + i).fill(1), 100, 1000),
        }

    for grown in run(main, 2):
        assert max(grown.values()) < 2048, grown


@pytest.mark.slow
def test_128_ranks_hold_little_shared_memory():
    def main(comm):
        os.nice(10)  # or they would starve the tests that run beside them
        x = np.repeat(np.arange(128) + 1000 * comm.rank, 8192)
        for _ in range(2):
            assert np.array_equal(comm.alltoall(x)[::8192], 1000 * np.arange(128) + comm.rank)
        return kilobytes("RssShmem")

    assert max(run(main, 128)) <= 8 * 1024


def test_a_sender_that_runs_ahead_is_held_back():
    """The receiver reads its packets all the while, as it waits for something else."""

    def main(world):
        comm, x, rounds = world.dup(), np.zeros(1024), 5000
        for send in (
            lambda: comm.bcast(x),
            lambda: (comm.recv if comm.rank else comm.send)(x, 1 - comm.rank),
        ):
            before = kilobytes("RssAnon")
            if comm.rank == 1:
                request = world.nonblocking.barrier()
                with raises(TimeoutError):
                    request.wait(0.4)
                assert kilobytes("RssAnon") - before < 8 * 1024  # of 40 MiB
            for index in range(rounds):
                x[:] = -1 if comm.rank else index
                send()
                assert x[0] == x[-1] == index
            request.wait() if comm.rank else world.barrier()

    run(main, 2)


@contextmanager
def limited(kind, most):
    old = resource.getrlimit(kind)
    resource.setrlimit(kind, (most, old[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, old)


def test_exhausted_memory_gives_an_exception():
    def main(world):
        comm, x = world.dup(), np.ones(8 << 20)
        with raises(MemoryError):
            world.empty(1 << 50, np.uint8)
        comm.allreduce(x[:9])
        world.objects.send(None, world.rank), world.objects.recv(world.rank)
        if world.rank == 1:
            with raises(roundel.RankFailedError, "rank 0 ran out of memory"):
                world.objects.send(x, 0)
        else:
            with limited(resource.RLIMIT_AS, 1024 * kilobytes("VmSize") + (16 << 20)):
                with raises(MemoryError):
                    comm.allreduce(x)
                with raises(MemoryError):
                    world.objects.recv(1)
                assert world.empty(10_000).shape == (10_000,)  # a private array instead
        return comm.allreduce(x)[-1]

    assert run(main, 2) == [2, 2]


def test_a_rank_with_no_descriptor_left_goes_on():
    def main(comm):
        comm.barrier(), comm.allreduce(1)  # importing their algorithms takes a descriptor
        with limited(resource.RLIMIT_NOFILE, 0):
            x = comm.empty(100_000)
            x[:] = 1
            with comm.dup() as inner:
                assert all(np.all(call(inner, mode, "allreduce", x) == 2) for mode in MODES)
                with raises(roundel.MismatchError):
                    inner.allreduce(x[comm.rank :])

    run(main, 2)


@pytest.mark.thorough
def test_requests_in_flight_have_a_limit_that_refuses_clearly(tmp_path):
    def main(comm):
        if comm.rank == 0:
            requests = [comm.nonblocking.barrier() for _ in range(MAX_REQUESTS)]
            with raises(RuntimeError, f"{MAX_REQUESTS:,} requests in flight"):
                comm.nonblocking.barrier()
            (tmp_path / "full").touch()
            roundel.wait_all(requests)
        else:
            until((tmp_path / "full").exists)
            for _ in range(MAX_REQUESTS):
                comm.barrier()
        return comm.allreduce(1)

    assert run(main, 2) == [2, 2]


def test_the_limits_on_ranks_and_tags():
    def main(comm):
        with raises(ValueError, "tags run from 0 to 2147483647"):
            comm.send(np.ones(1), 0, tag=2**31)
        return comm.sendrecv(np.ones(1), 0, np.zeros(1), 0, tag=2**31 - 1)[0]

    assert run(main, 1) == [1]
    with pytest.raises(ValueError, match="at most 1024 ranks"):
        run(main, 1025)


@pytest.mark.skipif(os.geteuid() != 0, reason="becoming another user needs root")
def test_another_user_cannot_open_a_jobs_memory():
    def main(comm):
        pid, fd = os.getpid(), comm._group.job.segment.fd
        assert os.fstat(fd).st_mode & 0o077 == 0
        assert os.readlink(f"/proc/{pid}/fd/{fd}").startswith("/memfd:")  # so it has no name
        if (child := os.fork()) == 0:
            os.setresuid(65534, 65534, 65534)
            for path in (f"/proc/{pid}/fd/{fd}", f"/proc/{pid}/mem"):
                with raises(PermissionError):
                    os.open(path, os.O_RDONLY)
            os._exit(7)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    assert run(main, 1) == [7]
