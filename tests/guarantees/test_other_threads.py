"""Libraries' threads and signal handlers neither hide a deadlock nor are taken for one."""

import io
import logging.handlers
import multiprocessing
import queue
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.pool import ThreadPool

import numpy as np
import pytest
from scenarios import raises, run, run_each

import roundel
from roundel import DeadlockError

SLOW = 2
"""Seconds; about twice what finding a deadlock takes."""


def crossed(comm):
    return comm.recv(np.zeros(1), 1 - comm.rank)[0]


def start(function, *args):
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread


# ---- What is no help


@contextmanager
def progress_bars():
    from rich.console import Console
    from rich.live import Live
    from tqdm import tqdm

    with tqdm(total=3, file=io.StringIO()), Live(console=Console(file=io.StringIO())):
        yield


@contextmanager
def thread_pools():
    with ThreadPoolExecutor(3) as executor, ThreadPool(2) as pool:
        assert list(executor.map(abs, [-1, -2])) == pool.map(abs, [-1, -2])
        yield


@contextmanager
def process_pools():
    fork = multiprocessing.get_context("fork")
    with fork.Pool(1) as pool, ProcessPoolExecutor(1, fork) as executor:
        assert executor.submit(abs, -1).result() == pool.apply(abs, [-1])
        yield


@contextmanager
def waiting_threads():
    event, tasks = threading.Event(), queue.Queue()
    listener = logging.handlers.QueueListener(queue.SimpleQueue())
    listener.start()
    start(start(event.wait).join), start(tasks.get), start(threading.Semaphore(0).acquire)
    yield
    listener.stop()


@contextmanager
def a_handler_that_has_run(interval=0):
    runs = []
    signal.signal(signal.SIGALRM, lambda *_: runs.append(1))
    signal.setitimer(signal.ITIMER_REAL, 0.3, interval)
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert runs


def a_ticker():
    return a_handler_that_has_run(0.03)


@contextmanager
def a_watchdog():
    signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
    yield


def test_a_deadlock_is_found_beside_what_is_no_help():
    def main(comm, company):
        with company():
            comm.barrier()
            with raises(DeadlockError, "rank 0 waits for rank 1"):
                crossed(comm)
        return comm.allreduce(1)

    cases = [progress_bars, thread_pools, process_pools, waiting_threads]
    cases += [a_handler_that_has_run, a_ticker, a_watchdog]
    assert run_each(main, 2, zip(cases), timeout=60) == [[2, 2]] * len(cases)


def test_a_deadlock_in_a_pool_and_one_after_a_handler_has_waited():
    def in_a_pool(comm):
        with ThreadPoolExecutor(2) as pool, raises(DeadlockError):
            pool.submit(crossed, comm).result()

    def after_a_handler(comm):
        def handler(*_):
            time.sleep(0.4 * comm.rank)
            seen.append(other.allreduce(1))

        other, seen = comm.dup(), []
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with raises(DeadlockError):
            crossed(comm)
        assert seen == [2]

    run_each(lambda comm, case: case(comm), 2, zip([in_a_pool, after_a_handler]), timeout=60)


def test_a_deadlock_among_ten_thousand_requests():
    def main(comm, wait):
        pair = comm.kept = comm.dup(), comm.dup()
        requests = [pair[comm.rank].nonblocking.allreduce(1.0) for _ in range(10_000)]
        with raises(DeadlockError, "allreduce("):
            wait(requests)

    run_each(main, 2, zip([roundel.wait_all, roundel.wait_any]))


# ---- What may help


def a_task_in_a_pool(help):
    ThreadPoolExecutor(1).submit(lambda: (time.sleep(SLOW), help()))


def a_compiled_task_and_its_callback(help):
    help.pool = ThreadPool(1)
    help.pool.apply_async(time.sleep, [SLOW], callback=lambda _: help())


def a_compiled_initialiser(help):
    ThreadPoolExecutor(1, initializer=time.sleep, initargs=[SLOW]).submit(help)


def a_process_that_wakes_a_thread(help):
    future = ProcessPoolExecutor(1, multiprocessing.get_context("fork")).submit(time.sleep, SLOW)
    start(lambda: (future.result(), help()))


def a_process_pool_and_its_callback(help):
    help.pool = multiprocessing.get_context("fork").Pool(1)
    help.pool.apply_async(time.sleep, [SLOW], callback=lambda _: help())


def a_wait_that_times_out(help):
    start(lambda: (threading.Event().wait(SLOW), help()))


def threads_that_keep_waking_each_other(help):
    """At any one moment, each of them is likely to be inside `get`."""
    queues, end = (queue.Queue(), queue.Queue()), time.monotonic() + SLOW

    def play(side):
        while queues[side].get() < end:
            queues[1 - side].put(time.monotonic())
        help()

    start(play, 0), start(play, 1), queues[0].put(0)


def an_alarm(help):
    signal.signal(signal.SIGALRM, lambda *_: help())
    signal.setitimer(signal.ITIMER_REAL, SLOW)


def a_slow_handler(help):
    signal.signal(signal.SIGALRM, lambda *_: (time.sleep(SLOW), help()))
    signal.setitimer(signal.ITIMER_REAL, 0.15)
    start(help.listen)  # so that another thread looks for deadlocks meanwhile


@pytest.mark.slow
def test_what_may_help_is_no_deadlock():
    def main(comm, helper):
        def help():
            comm.send(np.ones(1), 1)

        other = comm.dup()
        help.listen = lambda: other.recv(np.zeros(1), 1)
        if comm.rank == 0:
            helper(help)
        value = crossed(comm)
        if comm.rank == 1:
            comm.send(np.ones(1), 0)
            if helper is a_slow_handler:
                other.send(np.ones(1), 0)
        return value

    cases = [
        *(a_task_in_a_pool, a_compiled_task_and_its_callback, a_compiled_initialiser),
        *(a_process_that_wakes_a_thread, a_process_pool_and_its_callback, a_wait_that_times_out),
        *(threads_that_keep_waking_each_other, an_alarm, a_slow_handler),
    ]
    assert run_each(main, 2, zip(cases), timeout=60) == [[1, 1]] * len(cases)


@pytest.mark.slow
def test_a_deadlock_in_a_notebook_kernel():
    from jupyter_client.manager import run_kernel

    with run_kernel() as kernel:
        cell = "import roundel; roundel.world().recv(bytearray(1), 0)"
        reply = kernel.execute(cell, reply=True, timeout=60)
    assert reply["content"]["ename"] == "DeadlockError"


@pytest.mark.slow
def test_a_deadlock_across_ten_thousand_communicators():
    def main(comm):
        comms = comm.kept = [comm.dup() for _ in range(20_000)]
        requests = [each.nonblocking.barrier() for each in comms[comm.rank :: 2]]
        with raises(DeadlockError, "barrier()"):
            roundel.wait_all(requests)

    run(main, 2)
