"""Several threads call at once. On free-threaded Python they really do."""

import gc
import operator
import os
import queue
import subprocess
import sys
import sysconfig
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from scenarios import call, run

from roundel.runtime import threads

THREADS = 4
SECONDS = float(os.environ.get("ROUNDEL_TEST_SECONDS", 1))


@contextmanager
def beside(*steps):
    """Repeat each step in a thread of its own."""

    def repeat(step):
        while not over.is_set():
            step()

    over = threading.Event()
    with ThreadPoolExecutor(len(steps)) as pool:
        futures = [pool.submit(repeat, step) for step in steps]
        try:
            yield
        finally:
            over.set()
    for future in futures:
        future.result()


def collect():
    gc.collect(0)
    time.sleep(0.002)


def in_threads(comm, step):
    """Each thread takes steps on its own communicator, with random numbers that all ranks share."""

    def work(seed, own):
        random, end, count = np.random.default_rng(seed), time.monotonic() + SECONDS, 0
        while own.objects.bcast(time.monotonic() < end or count < 20):
            for _ in range(10):
                step(own, random)
                count += 1

    sys.setswitchinterval(1e-5)
    communicators = [comm.dup() for _ in range(THREADS)]
    with beside(collect), ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(THREADS), communicators))


def values_of(comm, random):
    length = random.choice([1, 7, 500, 20_000, 40_000])
    return random.integers(0, 1000, (comm.size, comm.size, length))


def make_any_call(comm, random):
    every, rank = values_of(comm, random), comm.rank
    x, mode = every[rank], random.choice(["blocking", "nonblocking", "persistent"])
    right, left = (rank + 1) % comm.size, (rank - 1) % comm.size
    match random.integers(9):
        case 0:
            assert np.array_equal(call(comm, mode, "allreduce", x), every.sum(0))
        case 1:
            assert np.array_equal(call(comm, mode, "alltoall", x[:, ::2]), every[:, rank, ::2])
        case 2:
            total = call(comm, mode, "allreduce", x, op=lambda a, b: a + b)
            assert np.array_equal(total, every.sum(0))
        case 3:
            parts = [every[each, 0, each:] for each in range(comm.size)]
            assert np.array_equal(comm.allgatherv(parts[rank]), np.concatenate(parts))
        case 4:
            sent = comm.nonblocking.send(x, right)
            assert np.array_equal(comm.recv(source=left), every[left])
            sent.wait()
        case 5:
            assert np.array_equal(comm.objects.allgather({"x": x})[left]["x"], every[left])
        case 6:
            assert comm.objects.allreduce([rank], op=operator.add) == list(range(comm.size))
        case 7:
            with comm.sharing():
                assert np.array_equal(comm.allreduce(x + 1), (every + 1).sum(0))
        case 8:
            with comm.split(0, -rank) as mirror:
                assert np.array_equal(mirror.bcast(x.copy(), root=0), every[-1])


def drop_requests(comm, random):
    """The background thread runs their operators just as their last references go."""
    every = random.integers(0, 1000, (comm.size, 3))
    outs = np.zeros((8, 3), every.dtype)
    for out in outs:
        comm.nonblocking.allreduce(every[comm.rank], out, op=lambda a, b: a + b)
    deadline = time.monotonic() + 60
    while not (outs == every.sum(0)).all():
        assert time.monotonic() < deadline
        time.sleep(0)


@pytest.mark.skipif(
    not sysconfig.get_config_var("Py_GIL_DISABLED") or sys.version_info < (3, 14),
    reason="needs free-threaded Python 3.14 or later",
)
def test_the_gil_stays_off():
    program = "import sys, roundel.MPI; sys.exit(sys._is_gil_enabled())"
    subprocess.run([sys.executable, "-W", "error", "-c", program], check=True, timeout=60)


@pytest.mark.parametrize("step", [make_any_call, drop_requests])
def test_threads_on_their_own_communicators(step):
    run(in_threads, 2, step)


def test_threads_send_and_receive_on_one_communicator():
    def main(comm):
        def exchange(tag):
            for index in range(300):
                x = np.full(1 + index % 3 * 9000, 1000 * tag + index)
                sent = comm.nonblocking.send(x + comm.rank, 1 - comm.rank, tag=tag)
                assert np.array_equal(comm.recv(source=1 - comm.rank, tag=tag), x + 1 - comm.rank)
                sent.wait()

        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(exchange, range(THREADS)))

    run(main, 2)


def test_threads_use_the_stand_in():
    def main(comm):
        from roundel import MPI

        def work(own):
            for index in range(1, 100):
                column = MPI.INT64_T.Create_vector(index, 1, 3).Commit()
                x, y = np.arange(3 * index) + own.rank, np.zeros(index, np.int64)
                request = own.Irecv(y, 1 - own.rank)
                own.Send([x, 1, column], 1 - own.rank)
                request.Wait()
                column.Free()
                assert np.array_equal(y, np.arange(0, 3 * index, 3) + 1 - own.rank)
                assert own.allreduce(index) == 2 * index
            own.Free()

        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(work, [MPI.COMM_WORLD.Dup() for _ in range(THREADS)]))

    run(main, 2)


def test_an_operator_that_never_blocks_holds_up_no_other_thread():
    def main(comm):
        def add_when_let(a, b):
            inside.set()
            while not let.is_set():
                pass
            return a + b

        inside, let, alone = threading.Event(), threading.Event(), comm.split(comm.rank)
        with ThreadPoolExecutor(1) as pool:
            total = pool.submit(comm.allreduce, np.ones(1), op=add_when_let)
            while not (inside.wait(0.01) or total.done()):
                pass
            assert alone.allreduce(5) == 5
            let.set()
            return total.result()[0]

    assert run(main, 2) == [2, 2]


def test_threads_can_be_surveyed_as_they_come_and_go():
    def main(comm):
        def pass_on():
            with ThreadPoolExecutor(1) as pool:
                pool.submit(box.put, 0)
                box.get()

        box, seen, end = queue.Queue(), set(), time.monotonic() + SECONDS
        with beside(pass_on, pass_on, collect):
            while time.monotonic() < end or threads.State.PARKED not in seen:
                seen |= {thread.state for thread in threads.survey()}
        return seen

    assert run(main, 1)[0] == {threads.State.PARKED, threads.State.WORKING}
