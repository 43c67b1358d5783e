import os
import signal
import threading
import time

import numpy as np
import pytest
from scenarios import MODES, call, is_stopped, meet, raises, run, run_each, until

import roundel
from roundel import DeadlockError

SLOW = 2
"""Seconds; about twice what finding a deadlock takes."""


def receives_in_a_ring(comm):
    lines = [f"rank {r} waits for rank {(r + 1) % 3} in recv(source=" for r in range(3)]
    with raises(DeadlockError, *lines):
        comm.recv(np.zeros(1), (comm.rank + 1) % 3)


def long_sends_in_a_ring(comm):
    with raises(DeadlockError, "rank 2 waits for rank 0 in send(dest=0, tag=7)"):
        comm.send(np.zeros(100_000), (comm.rank + 1) % 3, tag=7)


def receives_from_anyone(comm):
    with raises(DeadlockError, "recv(source=None"):
        comm.recv(np.zeros(1))


def a_receive_against_a_barrier(comm):
    inner = comm.kept = comm.dup()
    with raises(DeadlockError, "recv(source=0", "barrier(), call 1"):
        inner.recv(np.zeros(1), 0) if comm.rank == 2 else inner.barrier()


def across_communicators(mode, length):
    def scenario(comm):
        pair = comm.kept = comm.split(0), comm.dup()
        with raises(DeadlockError, "world.split(0)", "world.dup()", "allreduce("):
            call(pair[comm.rank == 1], mode, "allreduce", np.ones(length))

    return scenario


def persistent_requests_in_opposite_orders(comm):
    inner = comm.kept = comm.dup()
    requests = [inner.persistent.allreduce(np.ones(3)) for _ in range(2)]
    with raises(DeadlockError, "call 1", "call 2"):
        requests[comm.rank == 0].start().wait()


def in_wait_any(comm):
    requests = [inner.nonblocking.barrier() for inner in own_communicators(comm, 2)]
    with raises(DeadlockError):
        roundel.wait_any(requests)


def in_threads_that_are_joined(comm):
    errors = []

    def block(inner):
        with raises(DeadlockError) as caught:
            inner.barrier()
        errors.append(caught.error)

    threads = [threading.Thread(target=block, args=[c]) for c in own_communicators(comm, 2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(errors) == 2


def own_communicators(comm, count):
    """Communicators of all ranks, on which only this one will make a call."""
    comm.kept = [comm.dup() for _ in range(count * comm.size)]
    return comm.kept[comm.rank :: comm.size]


IN_THREES = [
    receives_in_a_ring,
    long_sends_in_a_ring,
    receives_from_anyone,
    a_receive_against_a_barrier,
    across_communicators("blocking", 100_000),
]
IN_PAIRS = [
    persistent_requests_in_opposite_orders,
    in_wait_any,
    in_threads_that_are_joined,
    *(across_communicators(mode, 1) for mode in MODES),
]


@pytest.mark.parametrize(("size", "scenarios"), [(3, IN_THREES), (2, IN_PAIRS)])
def test_cycles_raise_on_every_rank_and_the_job_can_go_on(size, scenarios):
    def main(comm, scenario):
        aside = comm.dup()
        scenario(comm)
        aside.barrier()  # a rank that is held up still has its receive posted
        left, right = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
        assert comm.sendrecv(np.array([comm.rank]), left, np.array([9]), right) == right
        return comm.allreduce(1)

    assert run_each(main, size, zip(scenarios)) == [[size] * size] * len(scenarios)


def test_a_cycle_is_found_while_other_ranks_work_and_reaches_those_behind_it(tmp_path):
    def main(comm):
        cycle, found = comm.split(comm.rank < 2), tmp_path / "found"
        if comm.rank == 3:
            return until(found.exists)
        time.sleep(0.5 * (comm.rank < 2))
        while True:  # the cycle forms again if rank 2 was late
            with raises(DeadlockError, "0 waits for rank 1", "1 waits for rank 0") as caught:
                comm.recv(np.zeros(1), [1, 0, 0][comm.rank])
            assert "rank 3" not in str(caught.error)
            if comm.rank == 2:
                return found.touch()
            if cycle.allreduce(int(found.exists())):
                return None

    run(main, 4)


def test_a_rank_that_waits_for_itself():
    with pytest.raises(roundel.RankFailedError) as caught:
        run(lambda comm: comm.recv(np.zeros(1), 0), 1)
    assert isinstance(caught.value.__cause__, DeadlockError)


def pass_on(comm):
    """Rank 2 waits for rank 1, and that for rank 0."""
    token = comm.recv(np.zeros(1), comm.rank - 1) if comm.rank else np.ones(1)
    if comm.rank < 2:
        comm.send(token, comm.rank + 1)


def a_slow_rank(comm):
    time.sleep(SLOW * (comm.rank == 0))
    pass_on(comm)


def a_slow_operator(comm):
    def add(a, b):
        time.sleep(SLOW * (comm.rank == 0) / 2)
        return a + b

    assert comm.nonblocking.reduce(np.ones(1), op=add).wait() in (None, 3)


def a_rank_that_is_stopped_while_it_waits(comm):
    """Its last word is that it waits for rank 0, which then waits for it."""
    pid = comm.allgather(os.getpid())[1]
    if comm.rank == 1:
        comm.send(comm.recv(np.zeros(1), 0), 0)
    elif comm.rank == 0:
        time.sleep(0.7)
        os.kill(pid, signal.SIGSTOP)
        until(lambda: is_stopped(pid))
        comm.send(np.ones(1), 1)
        comm.send(np.ones(1), 2)
        assert comm.recv(np.zeros(1), 1) == 1
    else:
        comm.recv(np.zeros(1), 0)
        time.sleep(SLOW)
        os.kill(pid, signal.SIGCONT)


def a_thread_that_still_works(comm):
    if comm.rank == 0:
        threading.Timer(SLOW, pass_on, [comm]).start()
    else:
        pass_on(comm)


def a_wait_with_a_limit_of_its_own(comm):
    request = comm.nonblocking.barrier() if comm.rank == 0 else None
    if request:
        with raises(TimeoutError):
            request.wait(SLOW)
    pass_on(comm)
    request.wait() if request else comm.barrier()


def a_request_that_goes_on_behind_a_receive(comm):
    """Rank 0 waits for rank 1, and rank 1 for a call that rank 0 passes on from the slow rank."""
    time.sleep(SLOW * (comm.rank == 2))
    request = comm.nonblocking.allgather(comm.rank, algorithm="ring")
    if comm.rank == 0:
        comm.recv(np.zeros(1), 1)
    assert request.wait().tolist() == [0, 1, 2]
    if comm.rank == 1:
        comm.send(np.ones(1), 0)


def test_what_is_only_slow_is_no_deadlock():
    def main(comm, scenario):
        scenario(comm)
        return comm.allreduce(1)

    scenarios = [
        *(a_slow_rank, a_slow_operator, a_rank_that_is_stopped_while_it_waits),
        *(a_thread_that_still_works, a_wait_with_a_limit_of_its_own),
        a_request_that_goes_on_behind_a_receive,
    ]
    assert run_each(main, 3, zip(scenarios)) == [[3, 3, 3]] * len(scenarios)


@pytest.mark.slow
def test_a_rank_whose_sender_has_just_finished_is_not_stuck():
    def main(comm, delay):
        if comm.rank == 0:
            time.sleep(delay)
            comm.send(np.ones(1), 1)
        elif comm.rank == 1:
            token = comm.recv(np.zeros(1), 0)
            time.sleep(1)
            comm.send(token, 2)
        else:
            return comm.recv(np.zeros(1), 1)[0]

    assert run_each(main, 3, zip([0.7, 0.8, 0.9])) == [[None, None, 1]] * 3


@pytest.mark.slow
def test_the_jobs_time_limit_names_the_ranks_that_have_not_arrived(tmp_path):
    def main(comm, mode):
        done = tmp_path / mode
        meet(tmp_path / f"{mode} ranks", comm)
        if comm.rank in (1, 3):
            until(done.exists)
        words = ["ranks 1 and 3 have not arrived"] if mode != "persistent" else []
        with raises(TimeoutError, "waited 2 s in", "allreduce(", "not arrived", *words):
            call(comm, mode, "allreduce", np.ones(3))
        done.touch()

    run_each(main, 4, zip(MODES), timeout=2)


def test_the_jobs_time_limit_in_a_receive(tmp_path):
    def main(comm):
        if comm.rank == 0:
            with raises(TimeoutError, "recv(source=1", "rank 1 has not arrived"):
                comm.recv(np.zeros(1), 1)
            (tmp_path / "done").touch()
        until((tmp_path / "done").exists)

    run(main, 2, timeout=0.05)
