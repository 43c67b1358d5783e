import time

import numpy as np
import pytest
from scenarios import MODES, call, raises, run, run_each

from roundel import MismatchError, RankFailedError

SHORT, LONG = 4, 40_000


def plus(a, b):
    return a + b


def times(a, b):
    return a * b


def differences(x):
    """The usual call, the odd rank's, and words of the error. No rank can finish these."""
    usual = ("allreduce", x, {})
    return [
        (usual, ("allgather", x, {}), ["allreduce(", "allgather(", "same calls"]),
        (usual, ("allreduce", x.astype("f4"), {}), ["float64", "float32", "same dtype"]),
        (usual, ("allreduce", x.astype("i8"), {}), ["float64", "int64", "same dtype"]),
        (usual, ("allreduce", x[1:], {}), [f"[{len(x)}]", f"[{len(x) - 1}]", "same length"]),
        (usual, ("allreduce", x[:0], {}), ["float64[0]", "same length"]),
        (usual, ("allreduce", np.ones(300_000), {}), ["[300000]", "same length"]),
        (usual, ("allreduce", x.reshape(-1, 2), {}), [", 2]", "same shape"]),
        (usual, ("allreduce", x, {"op": "max"}), ["op=add", "op=maximum", "same operator"]),
        (
            ("allreduce", x, {"op": plus}),
            ("allreduce", x, {"op": times}),
            ["op=plus", "op=times", "same operator"],
        ),
        (
            ("allgather", x, {"algorithm": "ring"}),
            ("allgather", x, {"algorithm": "bruck"}),
            ["algorithm=ring", "algorithm=bruck", "same algorithm"],
        ),
        (("alltoall", x, {}), ("alltoall", x[:0], {}), ["alltoall(float64[0])", "use alltoallv"]),
    ]


def differ_in_every_way(world, mode):
    for length, odd in [(SHORT, 0), (LONG, world.size - 1)]:
        for usual, other, words in differences(np.ones(length)):
            name, x, options = other if world.rank == odd else usual
            with world.dup() as comm, raises(MismatchError, "call 1 on world.dup()", *words):
                call(comm, mode, name, x, **options)
    return world.allreduce(1)


@pytest.mark.parametrize("size", [pytest.param(2, marks=pytest.mark.slow), 4])
def test_every_rank_gets_the_two_calls_side_by_side(size):
    assert run_each(differ_in_every_way, size, zip(MODES)) == [[size] * size] * 3


def test_the_wording():
    def main(comm):
        comm.barrier()
        with raises(MismatchError) as caught:
            comm.allreduce(np.ones(1000, ["f4", "f8"][comm.rank]))
        return str(caught.error)

    assert set(run(main, 2)) == {
        "the ranks disagree in collective call 2 on world\n"
        "  rank 0: allreduce(float32[1000], op=add)\n"
        "  rank 1: allreduce(float64[1000], op=add)\n"
        "Every rank must pass the same dtype."
    }


def differ_in_root(world, name):
    """Some ranks only send, or get all that they asked for, and so learn at their next call."""
    for shift, length in enumerate([SHORT, LONG]):
        for mode, roots in zip(
            MODES, np.roll([[0, 1, 0], [1, 0, 0], [1, 2, 0]], shift, 0), strict=True
        ):
            root = roots[world.rank]
            with world.dup() as comm, raises(MismatchError, f"{name}(", "root=", "same root"):
                result = call(comm, mode, name, np.full(length, comm.rank + 1.0), root=root)
                assert result is None or (name == "bcast" and np.all(result == root + 1))
                comm.alltoall(np.zeros(3))  # some rank meets a stray message in this call
                comm.barrier()  # and so never joins this one


def test_roots():
    run_each(differ_in_root, 3, zip(["bcast", "gather", "reduce"]))


def differ_in_counts(world, mode):
    for usual, sent, expected in [(2, 3, 2), (2, 0, 2), (2, 2, 0), (0, 0, 1), (LONG, LONG, 1)]:
        counts, recv_counts = [usual] * 3, [usual] * 3
        if world.rank == 0:
            counts[2] = sent
        if world.rank == 2:
            recv_counts[0] = expected
        x = np.repeat(10.0 * world.rank + np.arange(3), counts)
        words = f"sends {sent} row", f"expects {expected} row", "to rank 2", "from rank 0"
        with world.dup() as comm, raises(MismatchError, *words):
            result = call(comm, mode, "alltoallv", x, counts, recv_counts=recv_counts)
            assert comm.rank != 2
            assert np.array_equal(result, np.repeat(10 * np.arange(3) + comm.rank, recv_counts))
            comm.barrier()


def test_pairwise_counts():
    run_each(differ_in_counts, 3, zip(MODES))


def test_a_rank_that_only_sent_and_left_is_a_disagreement_for_those_that_wait():
    def main(world):
        comm = world.dup()
        if comm.rank == 0:
            comm.gather(1.0, root=1)
            comm.close()
            world.barrier()
            return
        time.sleep(0.5 * (comm.rank == 1))  # the only rank that has a message from rank 0
        with raises(MismatchError, "rank 0: gather(", "bcast("):
            comm.bcast(np.zeros(1))
        world.barrier()

    results = run(main, 3, keep_going=True)
    assert results[1:] == [None, None]
    assert isinstance(results[0].__cause__, MismatchError)  # at its end


@pytest.mark.parametrize("late", [0, 1])
def test_ranks_that_only_sent_fail_the_job_at_its_end(late):
    def main(comm):
        time.sleep(0.2 * (comm.rank == late))
        comm.bcast(np.zeros(3), root=comm.rank)

    with pytest.raises(RankFailedError) as caught:
        run(main, 2)
    assert isinstance(caught.value.__cause__, MismatchError)
    assert "root=0" in str(caught.value) and "root=1" in str(caught.value)


@pytest.mark.parametrize("late", [0, 1])
def test_a_skipped_call_fails_the_job_even_if_the_others_only_sent(late):
    def main(comm):
        time.sleep(0.2 * (comm.rank == late))
        if comm.rank == 0:
            comm.bcast(np.zeros(3))

    with pytest.raises(RankFailedError) as caught:
        run(main, 2)
    assert caught.value.rank == 1


def test_only_later_collectives_of_that_communicator_fail():
    def main(world):
        comm, other = world.dup(), world.dup()
        earlier = comm.nonblocking.allreduce(np.full(200_000, 1.0 + comm.rank))
        with raises(MismatchError):
            comm.allreduce(np.ones(1 + (comm.rank == 1)))
        with raises(MismatchError, "call 2"):
            comm.barrier()
        assert np.all(earlier.wait() == 6)
        assert other.allreduce(1) == 3
        left, right = (comm.rank - 1) % 3, (comm.rank + 1) % 3
        assert comm.sendrecv(np.array([comm.rank]), right, np.array([9]), left) == left
        return comm.shrink().allgather(comm.rank).tolist()

    assert run(main, 3) == [[0, 1, 2]] * 3


def test_a_message_that_does_not_fit_its_receive():
    def main(comm):
        for length in (SHORT, LONG):
            for out in (np.zeros(length - 1), np.zeros(length + 1), np.zeros(length, "i8")):
                if comm.rank == 1:
                    with raises(MismatchError, f"send(float64[{length}])", "recv("):
                        comm.recv(out, 0)
                    assert not out.any()
                elif length == LONG:
                    with raises(MismatchError, "doesn't fit"):
                        comm.send(np.ones(length), 1)
                else:
                    comm.send(np.ones(length), 1)
        return comm.allreduce(1)

    assert run(main, 2) == [2, 2]


def test_a_persistent_request_against_a_blocking_call():
    def main(comm):
        with raises(MismatchError, "persistent.allreduce(", "same calls"):
            call(comm, MODES[2 * comm.rank], "allreduce", np.ones(3))

    run(main, 2)
