import ctypes
import os
import signal
import sys
import threading
import time

import numpy as np
import pytest
from jobs import ROUNDEL_RUN
from scenarios import MODES, call, die, hear_from_all, raises, run, run_each, survivors_of, until

import roundel
from roundel import RankFailedError


def raise_an_error():
    raise ValueError("no good")


ENDINGS = [
    (raise_an_error, "raised ValueError: no good"),
    (lambda: sys.exit(3), "exited with status 3"),
    (lambda: os._exit(0), ""),
    (lambda: ctypes.string_at(0), ""),
    (die, ""),
    (lambda: None, "has ended"),
]


def test_every_kind_of_wait_hears_of_every_kind_of_ending():
    def main(world, ending, words):
        comms = world.kept = [world.dup() for _ in range(6)]  # or returning would close them
        hear_from_all(world, 1)
        if world.rank == 1:
            time.sleep(0.15)
            return ending()
        waits = [
            *(
                lambda comm, mode=mode: call(comm, mode, "allreduce", np.ones(100_000))
                for mode in MODES
            ),
            lambda comm: comm.recv(np.zeros(1), 1),
            lambda comm: comm.send(np.zeros(100_000), 1),
            lambda comm: comm.objects.bcast(None, root=1),
        ]
        for comm, wait in zip(comms, waits, strict=True):
            with raises(RankFailedError, "rank 1 ", words) as caught:
                wait(comm)
            assert caught.error.rank == 1
        return world.shrink().allgather(world.rank).tolist()

    for results in run_each(main, 4, ENDINGS, keep_going=True):
        assert survivors_of(results[:1] + results[2:]) == [[0, 2, 3]] * 3


def test_ranks_that_do_not_need_the_dead_one_go_on():
    def main(world):
        pair = world.split(world.rank // 2)
        hear_from_all(world, 3)
        if world.rank == 3:
            world.send(np.array([7]), 0)
            die()
        with raises(RankFailedError):
            world.barrier()
        if world.rank == 0:
            assert world.recv(np.array([0]), 3) == 7  # it was sent before the death
            with raises(RankFailedError, "rank 3"):
                world.recv(np.array([0]))
        if world.rank < 2:
            time.sleep(0.7 * world.rank)
            return pair.allreduce(1)

    assert survivors_of(run(main, 4, keep_going=True), 3) == [2, 2, None]


def test_a_call_that_has_waited_long_still_gets_time_to_finish_after_a_death(tmp_path):
    def main(comm):
        if comm.rank == 1:
            return until((tmp_path / "failed").exists)
        if comm.rank == 2:
            comm.gather(1.0, algorithm="direct")
            time.sleep(0.7)
            comm.send(time.monotonic(), 0)
            die()
        with raises(RankFailedError, "rank 2"):
            comm.gather(1.0, algorithm="direct")
        (tmp_path / "failed").touch()
        return time.monotonic() - comm.recv(np.zeros(()), 2)

    assert survivors_of(run(main, 3, keep_going=True), 2)[0] > 0.15


@pytest.mark.parametrize("shared", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_kill_in_mid_transfer(shared):
    def main(comm, mode, name):
        x = comm.empty(3 << 19) if shared else np.empty(3 << 19)
        x[:] = comm.rank + 1
        right = 6 if name == "allreduce" else np.repeat([1, 2, 3], len(x) // 3)
        hear_from_all(comm, 1)
        if comm.rank == 1:
            signal.signal(signal.SIGPROF, signal.SIG_DFL)  # ends it in the middle of its work
            signal.setitimer(signal.ITIMER_PROF, 0.04)
        while True:
            try:
                result = call(comm, mode, name, x)
            except RankFailedError as error:
                return error.rank, comm.shrink().allreduce(x)[-1]
            assert comm.rank == 1 or np.all(result == right)

    cases = zip(MODES, ["alltoall", "allreduce", "alltoall"], strict=True)
    for results in run_each(main, 3, cases, keep_going=True):
        assert survivors_of(results, 1) == [(1, 4)] * 2


def test_a_rank_that_dies_before_it_joins(jobs):
    script = jobs.script("""
        try:
            os.mkdir("first")
            os.kill(os.getpid(), signal.SIGKILL)
        except FileExistsError:
            comm = roundel.world()
        try:
            comm.barrier()
        except roundel.RankFailedError as error:
            print("SIGKILL" in str(error), comm.shrink().allreduce(1))
    """)
    done = jobs.run(*ROUNDEL_RUN, "-n", 3, "--keep-going", script)
    assert (done.returncode, done.stdout) == (137, "True 2\nTrue 2\n")


def test_an_operators_error_reaches_all_ranks():
    def main(world):
        def broken(a, b):
            if world.rank == 0:
                raise ZeroDivisionError("in the operator")
            return a + b

        for mode in MODES:
            for length in (1, 100_000):
                comm = world.dup()
                kind, words = RankFailedError, "rank 0 raised ZeroDivisionError: in the operator"
                if comm.rank == 0:
                    kind, words = ZeroDivisionError, "in the operator"
                with raises(kind, words):
                    result = call(comm, mode, "allreduce", np.ones(length), op=broken)
                    assert comm.rank and np.all(result == 4)  # it may not have needed rank 0's part
                    comm.barrier()
        return world.allreduce(1)

    assert run(main, 4) == [4] * 4


def test_a_failure_wakes_every_thread():
    def main(world):
        comms, blamed = [world.dup() for _ in range(3)], []
        if world.rank == 1:
            time.sleep(0.3)
            die()

        def wait(comm, mode):
            with raises(RankFailedError) as caught:
                call(comm, mode, "barrier")
            blamed.append(caught.error.rank)

        threads = [threading.Thread(target=wait, args=a) for a in zip(comms, MODES, strict=True)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return blamed

    assert survivors_of(run(main, 2, keep_going=True), 1) == [[1, 1, 1]]


def test_threads_that_wait_for_one_request_all_get_its_error():
    def main(world):
        for _ in range(20):
            comm, errors = world.dup(), []
            time.sleep(0.005 * comm.rank)
            request = comm.nonblocking.allreduce(np.ones(1 + comm.rank))

            def wait(request=request, errors=errors):
                with raises(roundel.MismatchError) as caught:
                    request.wait()
                errors.append(caught.error)

            threads = [threading.Thread(target=wait) for _ in range(3)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            assert len(errors) == 3

    run(main, 2)


@pytest.mark.slow
def test_survivors_agree_when_a_second_rank_dies_while_they_shrink():
    def main(world, second, messages):
        """The second rank dies as it is about to send yet another message."""

        def count(frame, event, _):
            nonlocal messages
            if event == "call" and frame.f_code.co_name == "send":
                messages -= 1
                if messages < 0:
                    time.sleep(0.2)  # so that the lower ranks have counted on it
                    die()

        if world.rank == 4:
            die()
        with raises(RankFailedError):
            world.barrier()
        if world.rank == second:
            sys.setprofile(count)
        comm, sizes = world, []
        while True:
            comm = comm.shrink()
            sizes.append(comm.size)
            if world.rank == second:
                die()
            try:
                return sizes, comm.allgather(world.rank).tolist()
            except RankFailedError:
                continue

    cases = [(0, 2), (0, 5), (0, 6), (0, 7), (1, 5), (1, 6), (3, 1)]
    for (second, _), results in zip(cases, run_each(main, 5, cases, keep_going=True), strict=True):
        first, *others = survivors_of(results, second, 4)
        assert first[1] == sorted({0, 1, 2, 3} - {second})
        assert others == [first] * 2


def test_ranks_that_wait_for_one_that_has_gone_to_shrink_are_sent_there_too():
    def halos(world, _):
        left, right = (world.rank - 1) % 4, (world.rank + 1) % 4
        world.sendrecv(np.ones(1), right, np.zeros(1), left)

    def pairs(world, pair):
        pair.barrier()
        if world.rank == 0:
            world.recv(np.zeros(1), 3)

    def main(world, step):
        pair = world.split(world.rank // 2)
        hear_from_all(world, 3)
        if world.rank == 3:
            die()
        with raises(RankFailedError, "rank 3") as caught:
            while True:
                step(world, pair)
        return caught.error.rank, world.shrink().allreduce(1)

    for results in run_each(main, 4, zip([halos, pairs]), keep_going=True):
        assert survivors_of(results, 3) == [(3, 3)] * 3


def test_a_rank_that_shrinks_on_a_third_ranks_word_is_not_blamed(tmp_path):
    def main(world):
        part = world.split(world.rank > 0)
        noticed, blamed = tmp_path / "noticed", tmp_path / "blamed"
        if world.rank == 3:
            until(lambda: len([*tmp_path.iterdir()]) == 3)
            die()
        (tmp_path / str(world.rank)).touch()
        # Only rank 2 is inside a call to see the death. Rank 1 hears of it, and tells rank 0.
        if world.rank < 2:
            until(noticed.exists)
            time.sleep(0.5 if world.rank == 0 else 0)
        with raises(RankFailedError) as caught:
            (part if world.rank else world).barrier()
        if world.rank == 2:
            noticed.touch()
            until(blamed.exists)
        elif world.rank == 0:
            blamed.touch()
        return caught.error.rank, world.shrink().size

    assert survivors_of(run(main, 4, keep_going=True), 3) == [(3, 3)] * 3


def test_shrinking_needs_no_room_for_buffered_messages():
    def main(world):
        comms = world.dup(), world.dup()
        # Messages that nobody has asked for yet use up all that the two ranks may buffer.
        mine, theirs = comms[world.rank], comms[1 - world.rank]
        sent = [mine.nonblocking.bcast(np.zeros(0), root=world.rank) for _ in range(17_000)]
        assert world.shrink().allreduce(1) == 2
        for _ in sent:
            theirs.bcast(np.zeros(0), root=1 - world.rank)
        roundel.wait_all(sent)

    run(main, 2)


def test_a_message_to_itself_arrives_after_all_other_ranks_have_ended():
    def main(comm):
        if comm.rank == 0:
            with raises(RankFailedError, "rank 1"):
                comm.recv(np.zeros(1, int), 1)
            comm.send([7], 0)
            return comm.recv(np.zeros(1, int)).tolist()

    assert run(main, 2) == [[7], None]
