"""Non-blocking and persistent requests."""

import asyncio
import time

import numpy as np
import pytest

import roundel


def non_blocking(comm):
    gate, out = comm.dup(), np.zeros(2, int)
    if comm.rank:
        gate.barrier()
    request = comm.nonblocking.allreduce([1, comm.rank], out)
    assert type(request) is roundel.Request
    if not comm.rank:
        assert request.test() is False
        with pytest.raises(TimeoutError, match="rank 1 has not arrived"):
            request.wait(timeout=0.01)
        with pytest.raises(ValueError, match="timeout must be zero or more"):
            request.wait(-1)
        gate.barrier()
    while not request.test():
        pass
    assert request.wait() is request.wait(0) is out
    return out.tolist()


def test_a_request(ranks):
    assert ranks(2, non_blocking) == [[2, 1]] * 2


def persistent(comm):
    x = np.zeros(2)
    with comm.persistent.allreduce(x) as request:
        assert type(request) is roundel.PersistentRequest
        assert request.test() is True
        assert request.wait() is None, "there is no result before the first start"
        assert request.start() is request
        for refused in request.start, request.close:
            with pytest.raises(ValueError, match="still active"):
                refused()
        result = request.wait()
        x[:] = 4
        request.start()
    assert result.tolist() == [8, 8]
    request.close()
    with pytest.raises(ValueError, match="closed"):
        request.start()


def test_a_persistent_request(ranks):
    ranks(2, persistent)


def waiting_for_several(comm):
    early, gate = comm.dup(), comm.dup()
    if comm.rank:
        requests = [early.nonblocking.allreduce(10)]
        gate.barrier()
        requests.insert(0, comm.nonblocking.allreduce(1))
    else:
        requests = [comm.nonblocking.allreduce(1), early.nonblocking.allreduce(10)]
        assert roundel.wait_any(requests) == 1
        gate.barrier()
    return roundel.wait_all(iter(requests))


def test_wait_any_and_wait_all(ranks):
    assert ranks(2, waiting_for_several) == [[2, 20]] * 2
    assert roundel.wait_all([]) == []
    with pytest.raises(ValueError, match="at least one request"):
        roundel.wait_any([])
    with pytest.raises(TypeError, match="expected requests, but got int"):
        roundel.wait_all([1])


def awaiting(comm):
    async def main():
        twin, again = comm.dup(), comm.persistent.allgather(comm.rank)
        order = [comm, twin][:: -1 if comm.rank else 1]

        async def total(each):
            return await each.nonblocking.allreduce(1 if each is comm else 10)

        async def in_turn():
            return [await total(each) for each in order]

        # Rank 1 starts the second only after the first, so rank 0 must not block in either.
        totals = await (in_turn() if comm.rank else asyncio.gather(*map(total, order)))
        return totals, (await again.start()).tolist()

    return asyncio.run(main())


def test_await_lets_other_tasks_run(ranks):
    assert ranks(2, awaiting) == [([2, 20], [0, 1]), ([20, 2], [0, 1])]


def sleep_through(comm, folder, op):
    """Rank 1 can end only if rank 0's share gets done while that calls nothing of Roundel."""
    x, done = np.ones(2**19), folder / "done"
    if comm.rank:
        time.sleep(0.02)
        comm.allreduce(x, x, op=op)
        done.touch()
    else:
        request = comm.nonblocking.allreduce(x, x, op=op)
        deadline = time.monotonic() + 30
        while not done.exists() and time.monotonic() < deadline:
            time.sleep(0.005)
        assert done.exists()
        request.wait()
    return x.min(), x.max()


@pytest.mark.parametrize("op", [np.add, lambda a, b: a + b])
def test_requests_advance_while_the_caller_sleeps(ranks, tmp_path, op):
    assert ranks(2, sleep_through, tmp_path, op) == [(2, 2)] * 2


def many(comm):
    requests = [comm.nonblocking.allreduce(index + comm.rank) for index in range(3000)]
    return roundel.wait_all(requests[:: -1 if comm.rank else 1])[:: -1 if comm.rank else 1]


def test_many_requests_in_flight(ranks):
    assert ranks(3, many) == [[3 * index + 3 for index in range(3000)]] * 3


def left_by_an_exception(comm):
    unmet, total = np.zeros(1), np.zeros(1)
    if comm.rank == 0:
        with pytest.raises(KeyError), comm.persistent.recv(unmet, 1) as request:
            request.start()
            raise KeyError
    gate = comm.dup()
    with pytest.raises(KeyError), comm.persistent.allreduce(np.ones(1), total) as request:
        if comm.rank:
            gate.barrier()
        request.start()
        if comm.rank:
            request.wait()
        raise KeyError
    if comm.rank:
        return comm.send([7.0], 0)
    gate.barrier()
    assert (comm.recv(source=1), unmet, total) == (7, 0, 0)
    assert request.wait() == 2


def a_sendrecv_left_by_an_exception(comm):
    x = np.ones(300_000)
    if comm.rank == 0:
        with pytest.raises(KeyError), comm.persistent.sendrecv(x, 1, x.copy(), 1) as request:
            request.start()
            raise KeyError
        x[:] = -7
    comm.barrier()
    assert comm.rank == 0 or (comm.recv(source=0) == 1).all()
    comm.barrier()


def test_a_with_block_that_raises_leaves_the_arrays_alone(ranks):
    ranks(2, left_by_an_exception)
    ranks(2, a_sendrecv_left_by_an_exception)
