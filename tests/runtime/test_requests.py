"""What the front ends share of a request: its status, `cancel` and the callback."""

import gc
import queue
import sys
import weakref
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import roundel
from roundel.engine.native import cancel, group_of, is_running, status_of, wait_any, when_ended
from roundel.runtime import messages
from roundel.runtime.calls import Mode

LENGTHS = 0, 3, 50_000
PATIENCE = 30


def receive(comm, out, source=None, tag=None, mode=Mode.NONBLOCKING):
    return messages.receive(group_of(comm), mode, out, source, tag)


def statuses(world):
    with world.split(0, -world.rank) as comm:  # its ranks are not the world's
        for length in LENGTHS:
            if comm.rank:
                comm.send(np.ones(length), 0, tag=10 + comm.rank)
            else:
                requests = [receive(comm, np.empty(2 * length)[::2]) for _ in range(2)]
                for request in requests:
                    request.wait()
                expected = [(rank, 10 + rank, 8 * length, False) for rank in (1, 2)]
                assert sorted(map(status_of, requests)) == expected
            comm.barrier()


def test_the_status_tells_what_a_wildcard_met(ranks):
    ranks(3, statuses)


def cancelled_receives(comm):
    for length in LENGTHS:
        if comm.rank:
            comm.barrier()
            comm.send(np.arange(length), 0)
            continue
        first, second = np.full((length, 2), -1), np.full(length, -1)
        withdrawn, kept = receive(comm, first[:, 0], 1), receive(comm, second, 1)
        assert cancel(withdrawn) and not is_running(withdrawn)
        assert not cancel(withdrawn)
        comm.barrier()
        assert withdrawn.wait() is kept.wait() is None
        assert status_of(withdrawn)[2:] == (0, True)
        assert not cancel(kept) and status_of(kept) == (1, 0, 8 * length, False)
        assert_array_equal(second, np.arange(length))
        assert (first == -1).all()


def test_a_cancelled_receive_leaves_its_message_to_the_next(ranks):
    ranks(2, cancelled_receives)


def racing_cancels(comm):
    for turn in range(150):
        length = LENGTHS[1 + turn % 2]
        comm.barrier()
        if comm.rank:
            comm.send(np.full(length, turn), 0)
            continue
        request = receive(comm, out := np.full(length, -1), 1)
        for _ in range(turn % 25):
            wait_any((request,), 0)
        cancelled = cancel(request)
        request.wait()
        assert status_of(request)[3] == cancelled
        if cancelled:
            assert (out == -1).all()
            comm.recv(out, 1)
        assert (out == turn).all()


def test_a_cancel_that_races_its_message_loses_nothing(ranks):
    ranks(2, racing_cancels)


def what_goes_on(comm):
    x = np.ones(LENGTHS[-1])
    if comm.rank == 0:
        send = messages.send(group_of(comm), Mode.NONBLOCKING, x, 1, 1)
        total = comm.nonblocking.allreduce(1)
        assert not cancel(send) and not cancel(total)
        comm.send(np.empty(0), 1)
        send.wait()
        return total.wait()
    comm.recv(np.empty(0), 0, tag=0)
    return comm.allreduce(comm.recv(x, 0)[0].astype(int))


def test_sends_and_collectives_are_not_cancelled(ranks):
    assert ranks(2, what_goes_on) == [2, 2]


def cancelled_and_started_again(comm):
    if comm.rank:
        comm.barrier()
        return comm.send(np.arange(3), 0, tag=5)
    request = receive(comm, out := np.zeros(3, int), mode=Mode.PERSISTENT)
    assert not cancel(request)
    assert cancel(request.start())
    request.wait()
    assert status_of(request)[3]
    comm.barrier()
    request.start().wait()
    assert (status_of(request), out.tolist()) == ((1, 5, 24, False), [0, 1, 2])
    cancel(request.start())
    request.wait()
    assert status_of(request)[2:] == (0, True)


def test_a_persistent_receive_has_the_status_of_its_last_run(ranks):
    ranks(2, cancelled_and_started_again)


def callbacks(comm):
    if comm.rank:
        comm.recv(np.empty(0), 0)
        return comm.allreduce(1)
    calls, request = queue.SimpleQueue(), comm.nonblocking.allreduce(1)
    for name in "first", "second":
        when_ended(request, lambda ended, name=name: calls.put((name, ended)))
    assert calls.empty()
    comm.send(np.empty(0), 1)
    assert [calls.get(timeout=PATIENCE) for _ in range(2)] == [
        ("first", request),
        ("second", request),
    ]
    total = request.wait()
    when_ended(request, calls.put)
    assert calls.get_nowait() is request and calls.empty()
    return total


def test_callbacks_run_once_and_need_no_wait(ranks):
    assert ranks(2, callbacks) == [2, 2]


def callbacks_of_bad_ends(comm):
    ended, withdrawn = queue.SimpleQueue(), receive(comm, np.empty(1))
    when_ended(withdrawn, ended.put)
    assert cancel(withdrawn)
    assert ended.get(timeout=PATIENCE) is withdrawn
    with comm.dup() as twin:
        failed = twin.nonblocking.allreduce(np.ones(1 + comm.rank))
        when_ended(failed, ended.put)
        assert ended.get(timeout=PATIENCE) is failed
        with pytest.raises(roundel.MismatchError):
            failed.wait()
    assert ended.empty()


def test_a_callback_runs_after_a_cancel_or_a_failure_too(ranks):
    ranks(2, callbacks_of_bad_ends)


def dropped_with_a_callback(comm):
    if comm.rank:
        comm.barrier()
        return comm.send(np.arange(3), 0)
    seen, out = queue.SimpleQueue(), np.zeros(3, int)
    request = receive(comm, out, 1)
    when_ended(request, lambda _: 1 / 0)
    when_ended(request, lambda _: seen.put(out.tolist()))
    del request
    gc.collect()
    with mock.patch.object(sys, "unraisablehook", lambda report: seen.put(report.exc_type)):
        comm.barrier()
        return [seen.get(timeout=PATIENCE) for _ in range(2)]


def test_callbacks_outlive_their_request_and_each_others_errors(ranks):
    assert ranks(2, dropped_with_a_callback)[0] == [ZeroDivisionError, [0, 1, 2]]


def arrays_after_the_end(comm):
    x, out = np.ones(4), np.ones(4)
    for _ in range(2):
        comm.allreduce(x, out)
        comm.allgatherv(x[:2], out)
        comm.nonblocking.alltoall(x[::-1], out).wait()
        comm.sendrecv(x, 1 - comm.rank, out, None)
        comm.objects.bcast(x)
        with comm.persistent.allreduce(x, out) as request:
            request.start()
    references = weakref.ref(x), weakref.ref(out)
    del x, out, request
    return [reference() for reference in references]


def test_the_cache_keeps_no_array_alive(ranks):
    assert ranks(2, arrays_after_the_end) == [[None, None]] * 2
