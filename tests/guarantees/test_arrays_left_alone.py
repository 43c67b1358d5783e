"""After an error, a time-out or Ctrl-C, no peer and no thread touches the caller's arrays."""

import asyncio
import gc
import itertools
import mmap
import os
import signal
import sys
import threading
import time
from contextlib import suppress

import numpy as np
import pytest
from scenarios import MODES, call, is_stopped, job_of, raises, run, run_each, until

import roundel
from roundel import RankFailedError
from roundel.runtime.supervisor import Supervisor

LONG = 300_000
MINE = -7.0


def kinds_of_arrays(comm):
    """Makers of a short, a long, a shared and a strided array."""
    return [
        lambda: np.empty(4),
        lambda: np.empty(LONG),
        lambda: comm.empty(LONG),
        lambda: np.empty(2 * LONG)[::2],
    ]


def filled(make, value):
    array = make()
    array[:] = value
    return array


def press_ctrl_c_once_blocked():
    """Waits until the main thread has gone from the engine's short wait to the long one."""

    def watch():
        main = threading.main_thread().ident
        until(lambda: sys._current_frames()[main].f_code is Supervisor.wait.__code__)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=watch).start()


def test_after_ctrl_c():
    def main(world, mode):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for make in kinds_of_arrays(world):
            comm = world.dup()
            x, out = filled(make, 1 + comm.rank), make()
            if comm.rank == 0:
                press_ctrl_c_once_blocked()
                with raises(KeyboardInterrupt):
                    call(comm, mode, "alltoall", x, out)
                x[:] = out[:] = MINE
            world.barrier()
            if comm.rank == 1:
                out[:] = 0
                with raises(RankFailedError, "rank 0 was interrupted by KeyboardInterrupt"):
                    call(comm, mode, "alltoall", x, out)
                assert MINE not in out
            world.barrier()
            gc.collect()
            assert comm.rank == 1 or np.all(out == MINE)

    run_each(main, 2, zip(MODES))


def test_a_call_that_ctrl_c_stops_before_it_begins_leaves_no_trace():
    def interrupt(frame, event, _):
        if event == "return" and frame.f_code is threading.Thread.start.__code__:
            raise KeyboardInterrupt

    def main(comm):
        if comm.rank == 0:
            sys.setprofile(interrupt)  # the first request starts the background thread
            with raises(KeyboardInterrupt):
                comm.nonblocking.allreduce(100)
        total = comm.nonblocking.allreduce(1).wait()
        until(lambda: threading.active_count() == 2)
        return total

    assert run(main, 2) == [2, 2]


def test_after_the_jobs_time_limit(tmp_path):
    def main(comm, mode, kind):
        make, done = kinds_of_arrays(comm)[kind], tmp_path / mode
        x, out = filled(make, 1 + comm.rank), filled(make, 0)
        if comm.rank == 0:
            with raises(TimeoutError):
                call(comm, mode, "alltoall", x, out)
            x[:] = out[:] = MINE
            done.touch()
            until(lambda: not done.exists())
            assert np.all(out == MINE)
        else:
            until(done.exists)
            with raises(TimeoutError, "rank 0 waited"):
                call(comm, mode, "alltoall", x, out)
            assert MINE not in out
            done.unlink()

    run_each(main, 2, zip(MODES, [1, 2, 3], strict=True), timeout=0.2)


def test_after_an_error_while_a_peer_is_stopped():
    """Rank 1 has begun, and is stopped. It wakes up to messages whose senders have given up."""

    def main(world):
        pid = world.allgather(os.getpid())[1]
        others = world.split(world.rank == 1)
        for make in kinds_of_arrays(world):
            comm = world.dup()
            x, out = filled(make, 1 + comm.rank), filled(make, 0)
            if comm.rank == 1:
                request = comm.nonblocking.alltoall(x, out)
                os.kill(pid, signal.SIGSTOP)
                with raises(roundel.MismatchError):
                    request.wait()
                assert MINE not in out
            else:
                until(lambda: is_stopped(pid))
                with raises(roundel.MismatchError):
                    comm.alltoall(x, out) if comm.rank else comm.allgather(x)
                x[:] = out[:] = MINE
                others.barrier()
                os.kill(pid, signal.SIGCONT)
            world.barrier()
            assert comm.rank == 1 or np.all(out == MINE)

    run(main, 4)


def test_a_request_that_timed_out_delivers_at_the_next_wait_and_no_sooner():
    def main(comm):
        kinds = itertools.product(kinds_of_arrays(comm), MODES[1:], [False, True])
        for make, mode, in_place in kinds:
            x = filled(make, 1 + comm.rank)
            out = x if in_place else make()
            if comm.rank == 1:
                comm.recv(np.zeros(1), 0)
                assert np.all(call(comm, mode, "allreduce", x, out) == 3)
            else:
                request = getattr(comm, mode).allreduce(x, out)
                with raises(TimeoutError, "rank 1 has not arrived"):
                    (request.start() if mode == "persistent" else request).wait(0.001)
                x[:] = out[:] = MINE
                comm.send(np.zeros(1), 1)
            comm.barrier()
            if comm.rank == 0:
                assert np.all(out == MINE)
                assert request.wait() is out and np.all(out == 3)

    run(main, 2)


def test_a_request_that_timed_out_and_was_dropped_never_delivers():
    def main(comm):
        for make in kinds_of_arrays(comm):
            x, out = filled(make, 1), make()
            if comm.rank == 0:
                with raises(TimeoutError):
                    comm.nonblocking.allreduce(x, out).wait(0)
                out[:] = MINE
                gc.collect()
                comm.send(np.zeros(1), 1)
            else:
                comm.recv(np.zeros(1), 0)
                assert np.all(comm.allreduce(x) == 2)
            for _ in range(5):
                comm.allreduce(x)
            assert comm.rank == 1 or np.all(out == MINE)

    run(main, 2)


def test_a_root_that_timed_out_keeps_what_it_wrote_since():
    def main(comm):
        private = np.ones(LONG)
        read_only = np.frombuffer(mmap.mmap(-1, 8 * LONG, prot=mmap.PROT_READ))
        for x, value in [(private, 1), (read_only, 0)]:
            if comm.rank == 0:
                request = comm.nonblocking.bcast(x)
                with raises(TimeoutError):
                    request.wait(0)
                private[:] = MINE
                comm.send(np.zeros(1), 1)
                request.wait()
                assert np.all(private == MINE)
            else:
                comm.recv(np.zeros(1), 0)
                assert np.all(comm.bcast(np.full(LONG, 5.0)) == value)

    run(main, 2)


def test_a_time_out_in_mid_transfer_loses_nothing():
    def main(comm):
        timeouts = 0
        for turn, make in enumerate([np.empty, comm.empty] * 6):
            x, out = make(3 << 19), make(3 << 19)
            x[:] = np.arange(len(x)) + comm.rank
            comm.barrier()
            request = comm.nonblocking.allreduce(x, out)
            try:
                request.wait(0.0005 * turn if comm.rank == turn % 3 else None)
            except TimeoutError:
                x[:] = out[:] = MINE
                timeouts += 1
            assert np.array_equal(request.wait(), 3 * np.arange(len(x)) + 3)
        return timeouts

    assert sum(run(main, 3))


def test_a_time_out_while_the_background_thread_is_inside_an_operator():
    def main(comm):
        inside, may_leave = threading.Event(), threading.Event()

        def add(a, b):
            inside.set()
            may_leave.wait()
            return a + b

        out = np.zeros(3)
        if comm.rank == 1:
            may_leave.set()
        request = comm.nonblocking.reduce(np.ones(3), out, op=add)
        if comm.rank == 0:
            inside.wait()
            with raises(TimeoutError):
                request.wait(0.01)
            out[:] = MINE
            may_leave.set()
            time.sleep(0.1)
            assert np.all(out == MINE)
            assert np.all(request.wait() == 2)

    run(main, 2)


def test_wait_all_lets_go_of_the_others_when_one_fails():
    def main(world):
        bad, good = world.dup(), world.dup()
        for make in kinds_of_arrays(world):
            x, out = filled(make, 1), make()
            requests = [bad.nonblocking.allreduce(np.ones(1 + world.rank))]
            requests.append(good.nonblocking.allreduce(x, out))
            with raises(roundel.MismatchError):
                roundel.wait_all(requests)
            x[:] = out[:] = MINE
            del requests
            gc.collect()
            world.barrier()
            assert np.all(out == MINE)

    run(main, 2)


def test_a_time_out_keeps_a_result_that_was_in_place_from_the_start():
    def main(comm):
        whole = np.ones(2 * LONG)
        x = whole[:LONG]
        for start in (
            lambda: comm.nonblocking.scan(x, x),
            lambda: comm.nonblocking.scatter(whole if comm.rank == 0 else None, x),
        ):
            if comm.rank:
                comm.recv(np.empty(0), 0)
            request = start()
            if comm.rank == 0:
                with raises(TimeoutError):
                    request.wait(0.01)
                whole[:] = MINE
                comm.send(np.empty(0), 1)
            assert np.all(request.wait() == 1) or comm.rank
            whole[:] = 1

    run(main, 2)


def test_a_task_that_is_cancelled_before_its_first_step():
    async def cancel_at_once(request):
        task = asyncio.ensure_future(request)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    async def wait_for_no_time(request):
        with raises(TimeoutError):
            await asyncio.wait_for(request, 0)

    async def in_two_tasks(request):
        return await asyncio.gather(asyncio.ensure_future(request), asyncio.ensure_future(request))

    def main(comm):
        for make, cancel in itertools.product(kinds_of_arrays(comm), cancels):
            x, out = filled(make, 1 + comm.rank), make()
            if comm.rank == 0:
                request = comm.nonblocking.allreduce(x, out)
                asyncio.run(cancel(request))
                x[:] = out[:] = MINE
            comm.send(b"", 1) if comm.rank == 0 else comm.recv(bytearray(), 0)
            assert comm.rank == 0 or np.all(comm.allreduce(x) == 3)
            comm.barrier()
            if comm.rank == 0:
                assert np.all(out == MINE)
                assert all(result is out for result in asyncio.run(in_two_tasks(request)))
                assert np.all(out == 3)

    cancels = [cancel_at_once, wait_for_no_time]
    run(main, 2)


def test_the_stand_in_after_a_handler_has_raised():
    def sendrecv(comm, buffer):
        comm.Sendrecv(np.zeros(1), 1, 5, buffer, 1, 0)

    def waitall(comm, buffer):
        comm.Send(np.zeros(1), 1, 5)
        roundel.MPI.Request.Waitall([comm.Irecv(np.zeros(1), 1, 9), comm.Irecv(buffer, 1, 0)])

    def main(world):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        comm = roundel.MPI.COMM_WORLD
        for interrupted, length in itertools.product([sendrecv, waitall], [4, LONG]):
            buffer = np.full(length, MINE)
            if comm.rank == 0:
                press_ctrl_c_once_blocked()
                with raises(KeyboardInterrupt):
                    interrupted(comm, buffer)
            world.barrier()
            if comm.rank == 1:
                comm.Recv(np.zeros(1), 0, 5)
                comm.Send(np.ones(length), 0, 0)
            elif interrupted is sendrecv:
                comm.Recv(np.zeros(length), 1, 0)
            world.barrier()
            gc.collect()
            assert np.all(buffer == MINE)

    run(main, 2)


@pytest.mark.slow
def test_time_outs_while_the_reader_is_stopped_again_and_again():
    """Rank 2 stops rank 1 for longer than a sender waits, mostly in the middle of a read."""

    def main(world, name, shared):
        pid, comm = world.allgather(os.getpid())[1], world.split(world.rank == 2)
        if world.rank == 2:
            request = world.nonblocking.barrier()
            while not request.test():
                os.kill(pid, signal.SIGSTOP)
                time.sleep(0.25)
                os.kill(pid, signal.SIGCONT)
                time.sleep(0.005)
            return
        x = (comm.empty if shared else np.empty)(1 << 21)
        for turn in range(4):
            x[:] = np.arange(len(x)) + turn
            wanted = np.arange(len(x)) + turn if name == "bcast" else 2 * x
            x[:] *= name != "bcast" or comm.rank == 0
            comm.barrier()
            request = getattr(comm.nonblocking, name)(*([x] if name == "bcast" else [x, x]))
            while comm.rank == 0 and not request.test():
                with suppress(TimeoutError):
                    request.wait(0.02)
                    break
                x[:] = MINE
            result = request.wait()
            assert np.array_equal(result, wanted) or (name, comm.rank) == ("bcast", 0)
        world.nonblocking.barrier().wait()

    run_each(main, 3, itertools.product(["bcast", "allreduce"], [False, True]))


def test_ctrl_c_waits_for_no_reader_of_a_staged_message_and_does_not_spoil_it():
    """The operator is slow, so rank 1 is mostly stopped in mid-read. Waiting 10 s for it each time
    would exceed the time limit."""

    def stop_and_interrupt(pid):
        time.sleep(0.02)
        os.kill(pid, signal.SIGSTOP)
        until(lambda: is_stopped(pid))
        press_ctrl_c_once_blocked()

    def main(world):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        job_of(world).engine.force_way(4)
        pid, x = world.allgather(os.getpid())[1], np.linspace(1, 2, 32_000)
        wanted = np.logaddexp(x, x + 1)
        for _ in range(12):
            comm = world.dup()
            if comm.rank == 0:
                with raises(KeyboardInterrupt):
                    threading.Thread(target=stop_and_interrupt, args=[pid]).start()
                    while True:
                        comm.reduce(x, root=1, op=np.logaddexp)
            else:
                with raises(roundel.RoundelError):
                    while True:
                        assert np.allclose(comm.reduce(x + 1, root=1, op=np.logaddexp), wanted)
            comm.close()
            staged_next = world.nonblocking.reduce(np.full_like(x, MINE), root=1)
            os.kill(pid, signal.SIGCONT)
            staged_next.wait()

    run(main, 2)
