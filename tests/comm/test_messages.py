"""Point-to-point messages."""

import asyncio
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs import DTYPES, LAYOUTS, Memory, values
from repeats import python_in_repeats

import roundel


def any_array(comm):
    for index, dtype in enumerate(DTYPES):
        for shape in (0,), (3, 2), (9000,):
            memory = Memory(comm, LAYOUTS[(index + 3 * comm.rank) % len(LAYOUTS)], shape, dtype)
            array, expected = memory.view(memory.whole), memory.whole.copy()
            memory.view(expected)[...] = values(dtype, shape, index)
            if comm.rank == 0:
                array[...] = values(dtype, shape, index)
                assert comm.send(array, 1) is None
            else:
                assert comm.recv(array, 0) is array
            assert np.array_equal(memory.whole, expected)


def test_any_dtype_and_layout(ranks):
    ranks(2, any_array)


def in_order(comm):
    lengths = [1, 100_000, 2, 3000, 1, 100_000, 7]
    for index, length in enumerate(lengths):
        if comm.rank:
            comm.send(np.full(length, index), 0, tag=index % 2)
        else:
            source = None if index % 3 else 1
            assert (comm.recv(np.empty(length, int), source) == index).all()


def test_messages_of_any_length_arrive_in_order(ranks):
    ranks(2, in_order)


def tags_and_wildcards(comm):
    def receive(*source, **tag):
        return comm.recv(np.empty((), int), *source, **tag).item()

    top = 2**31 - 1
    for tag in (5, top, 0, 5) if comm.rank else ():
        comm.send(1000 * comm.rank + tag % 100, 0, tag=tag)
    comm.barrier()  # collectives and messages pass each other
    if comm.rank == 0:
        assert [receive(2, tag=0), receive(1, tag=top), receive(2)] == [2000, 1047, 2005]
        assert receive(tag=top) == 2047
        rest = [receive() for _ in range(4)]
        assert [value for value in rest if value != 2005] == [1005, 1000, 1005]


def test_tags_and_wildcards(ranks):
    ranks(3, tags_and_wildcards)


def ring(comm):
    right, left = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    for length in 2, 200_000:
        x, out = np.arange(length) + comm.rank, np.empty(length, int)
        assert comm.sendrecv(x, right, out, left, tag=3) is out
        assert_array_equal(out, np.arange(length) + left)
        assert_array_equal(comm.sendrecv(x, right, x, None), out)
        comm.barrier()


@pytest.mark.parametrize("size", [1, 2, 3])
def test_sendrecv_around_a_ring(ranks, size):
    ranks(size, ring)


def bad_arguments(comm):
    x, other = np.ones(2), 1 - comm.rank
    for error, text, call in [
        (ValueError, "dest is 2, but the ranks are 0 to 1", lambda: comm.send(x, 2)),
        (ValueError, "source is -1", lambda: comm.recv(x, -1)),
        (TypeError, "dest must be a rank's number", lambda: comm.send(x, None)),
        (ValueError, "tag is -1", lambda: comm.send(x, other, tag=-1)),
        (ValueError, "tags run from 0", lambda: comm.recv(x, tag=2**31)),
        (TypeError, "tag must be a whole number", lambda: comm.send(x, other, tag="a")),
        (TypeError, r"comm\.objects", lambda: comm.send({}, other)),
        (TypeError, "out must be an array", lambda: comm.recv(0)),
        (ValueError, "read-only", lambda: comm.sendrecv(x, other, b"ab", other)),
        (ValueError, "source is 2", lambda: comm.probe(2)),
        (TypeError, "timeout must be a number of seconds", lambda: comm.probe(timeout="1")),
        (ValueError, "timeout must be zero or more", lambda: comm.probe(timeout=-1)),
        (ValueError, "timeout must be zero or more", lambda: comm.probe(timeout=float("nan"))),
        (TypeError, "seconds, not str", lambda: comm.objects.probe(timeout="1")),
        (ValueError, "tag is -1", lambda: comm.nonblocking.recv(tag=-1)),
        (ValueError, "dest is 2", lambda: comm.persistent.send(x, 2)),
        (ValueError, "dest is 5", lambda: comm.sendrecv(x, 5, x, other)),
        (ValueError, "source is 5", lambda: comm.sendrecv(x, other, x, 5)),
    ]:
        with pytest.raises(error, match=text):
            call()
    return comm.sendrecv([comm.rank], other, np.empty(1, int), other).item()


def test_bad_arguments_send_nothing(ranks):
    assert ranks(2, bad_arguments) == [1, 0]


def in_mode(comm, mode, name, *arguments, **keywords):
    if mode == "blocking":
        return getattr(comm, name)(*arguments, **keywords)
    request = getattr(getattr(comm, mode), name)(*arguments, **keywords)
    return (request.start() if mode == "persistent" else request).wait()


MODES = "blocking", "nonblocking", "persistent"
WIDE = np.dtype([(f"quantity_{i}", "f4" if i % 3 else (">i2", 2)) for i in range(150)], align=True)
SHAPES = (), (1,), (0,), (3, 2), (5, 0), (0, 4), (2, 1, 3), (1,) * 20


def forms_are_told(comm):
    """All are sent first, so that more signatures wait than a link has texts."""
    arrays = [values(dtype, shape, 1) for dtype in DTYPES for shape in (*SHAPES, (9000,))]
    arrays += [np.frombuffer(bytes(range(256)) * 8, WIDE, 2), np.ones((300, 200))[::-2].T]
    arrays += [np.zeros(3, []), np.ones(2, np.dtype([("a", np.dtype("i4", metadata={1: print}))]))]
    if comm.rank:
        sends = [comm.nonblocking.send(x, 0, tag=tag) for tag, x in enumerate(arrays)]
        comm.barrier()
        return roundel.wait_all(sends)
    comm.barrier()
    for tag, x in enumerate(arrays):
        assert comm.probe() == (1, tag, x.dtype, x.shape)
        got = in_mode(comm, MODES[tag % 3], "recv")
        assert (type(got), got.dtype, got.shape) == (np.ndarray, x.dtype, x.shape)
        assert np.array_equal(got, x) or got.tobytes() == x.tobytes()
        assert got.flags.carray


def test_a_message_tells_its_dtype_and_shape(ranks):
    ranks(2, forms_are_told)


def receive_comes_first(comm):
    for x in np.float32(2), np.ones(3, [("a", "u1"), ("b", "c8")]), np.arange(100_000):
        request = comm.nonblocking.recv(source=1 - comm.rank)
        assert (request.source, request.tag, request.test()) == (None, None, False)
        comm.barrier()
        comm.send(x, 1 - comm.rank, tag=7 + comm.rank)
        assert_array_equal(request.wait(), x, strict=True)
        assert (request.source, request.tag) == (1 - comm.rank, 8 - comm.rank)
        comm.barrier()


def test_a_receive_that_waits_learns_the_form_too(ranks):
    ranks(2, receive_comes_first)


def too_intricate(comm):
    names = np.random.default_rng(0).bytes(400_000).hex()
    x = np.ones(2, [(names[at : at + 800], "u1") for at in range(0, len(names), 800)])
    request = comm.nonblocking.send(x, 0)
    with pytest.raises(TypeError, match="needs a recv with `out`"):
        comm.probe()
    assert_array_equal(comm.recv(np.empty_like(x)), x)
    request.wait()


def test_a_dtype_too_long_for_a_packet_needs_out(ranks):
    ranks(1, too_intricate)


def persistent_ring(comm):
    right, left = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    for length in 3, 50_000:
        x, out, listed = np.zeros(2 * length)[::2], np.zeros(length), [0, 0]
        moved, persistent = np.zeros(length), comm.persistent
        requests = [
            persistent.recv(out, left, tag=1),
            persistent.send(x, right, tag=1),
            persistent.sendrecv(moved, right, moved, left, tag=2),
            persistent.sendrecv(listed, right, None, None, tag=3),
            persistent.allreduce(x),
        ]
        for step in range(4):
            x[:], moved[:], listed[1] = comm.rank + step, -comm.rank * step, comm.rank + step
            results = roundel.wait_all([request.start() for request in requests])
            assert results[0] is out
            assert results[1] is None
            assert (out == left + step).all()
            assert (moved == -left * step).all()
            assert results[3].tolist() == [0, left + step]
            assert (results[4] == sum(range(step, step + comm.size))).all()
            assert [request.source for request in requests] == [left, None, left, left, None]
            assert [request.tag for request in requests] == [1, None, 2, 3, None]
        for request in requests:
            request.close()


@pytest.mark.parametrize("size", [1, 2, 3])
def test_persistent_messages_carry_each_rounds_data(ranks, size):
    ranks(size, persistent_ring)


def mixed_waits(comm):
    other = 1 - comm.rank
    requests = [comm.nonblocking.recv(tag=1), comm.nonblocking.allreduce(comm.rank + 1)]
    assert roundel.wait_any(requests) == 1
    comm.barrier()
    comm.nonblocking.send([comm.rank], other, tag=1)  # dropped, and sent all the same
    assert roundel.wait_any(requests[:1]) == 0
    assert requests[0].source == other

    async def together():
        calls, big = comm.nonblocking, np.full(100_000, comm.rank)
        return await asyncio.gather(calls.sendrecv(big, other, None, other), calls.allgather(7))

    theirs, sevens = asyncio.run(together())
    assert_array_equal(theirs, np.full(100_000, other))
    assert sevens.tolist() == [7, 7]


def test_messages_mix_with_collectives(ranks):
    ranks(2, mixed_waits)


def cancelling(comm):
    other, out = 1 - comm.rank, np.full(2, -1)
    once, again = comm.nonblocking.recv(out), comm.persistent.recv(out, other).start()
    assert [once.cancel(), once.cancel(), again.cancel()] == [True] * 3
    barrier = comm.nonblocking.barrier()
    assert not barrier.cancel()
    barrier.wait()
    pair = comm.nonblocking.sendrecv([5, 6], other, out, comm.rank)
    assert pair.cancel()
    assert roundel.wait_all([once, again, pair]) == [None] * 3
    assert (once.source, once.tag, out.tolist()) == (None, None, [-1, -1])
    comm.probe(other)
    assert not again.start().cancel()
    assert again.wait().tolist() == [5, 6]
    send = comm.nonblocking.send(np.ones(100_000), other)
    assert not send.cancel()
    assert comm.recv().sum() == 100_000
    send.wait()


def test_cancel_withdraws_only_a_receive_that_nothing_has_met(ranks):
    ranks(2, cancelling)


def probing(comm):
    began = time.monotonic()
    assert comm.probe(timeout=0) is comm.objects.probe(timeout=0.03) is None
    assert time.monotonic() - began >= 0.03
    comm.barrier()
    if comm.rank:
        time.sleep(0.02)
        comm.objects.send("word", 0, tag=comm.rank)
        comm.send(np.ones((comm.rank, 2), "f4"), 0, tag=9)
        return
    while (found := comm.probe(2, tag=9, timeout=0)) is None:
        pass
    assert (found.source, found.tag, found.dtype, found.shape) == (2, 9, np.float32, (2, 2))
    assert comm.probe(1, timeout=50) == (1, 1, None, None)
    assert comm.probe(tag=5, timeout=0) is None
    for _ in range(2):
        found = comm.objects.probe()
        assert found.tag == found.source
        assert comm.objects.recv(found.source, tag=found.tag) == "word"
        assert comm.recv(source=found.source).shape == (found.source, 2)


def test_a_probe_leaves_the_message_there(ranks):
    ranks(3, probing)


def crossed_probes(comm):
    with (
        comm.dup() as twin,
        pytest.raises(roundel.DeadlockError, match=r"in probe\(source=1, tag=9"),
    ):
        twin.probe(1 - comm.rank, tag=9)


@pytest.mark.one_machine
def test_probes_that_wait_for_each_other_are_named(ranks):
    ranks(2, crossed_probes)


def object_for_array(comm):
    with comm.dup() as twin:
        twin.objects.send("word", 0)
        with pytest.raises(roundel.MismatchError, match=r"objects\.send(.|\n)*same kind"):
            twin.recv()
        twin.send(1.5, 0)
        with pytest.raises(roundel.MismatchError, match=r"send\(float64\[1\]\)"):
            twin.recv(np.empty(2))


def test_a_receive_with_no_out_takes_only_arrays(ranks):
    ranks(1, object_for_array)


def between_groups(comm):
    with comm.intercomm(comm.rank > 0) as inter:
        if comm.rank:
            return inter.send([inter.rank], 0)
        assert inter.probe(1).source == 1
        request = inter.nonblocking.recv(source=1)
        assert (request.wait(), request.source, inter.recv()) == (1, 1, 0)


def test_sources_between_two_groups_are_ranks_of_the_other(ranks):
    ranks(3, between_groups)


def repeated(comm):
    other, calls, record = 1 - comm.rank, comm.nonblocking, np.dtype([("a", "f8"), ("b", "i4")])
    pair = comm.persistent.sendrecv(np.ones(3), other, np.empty(3), other)

    def halves(x, out):
        requests = calls.recv(out, other), calls.send(x, other)
        return [request.wait() for request in requests]

    def probed(prober, **timeout):
        comm.send(np.ones((2, 3)), other)
        return prober.probe(other, **timeout), comm.recv(source=other)

    found = python_in_repeats(
        {
            "halves": lambda: halves(np.ones(3), np.empty(3)),
            "no out": lambda: halves(np.ones(50_000), None),
            "records": lambda: halves(np.ones(3, record), None),
            "pair": lambda: calls.sendrecv(np.ones(3), other, None, other).wait(),
            "persistent": lambda: pair.start().wait(),
            "probe": lambda: probed(comm),
            "objects.probe": lambda: probed(comm.objects, timeout=50.0 + comm.rank),
            "look": lambda: comm.probe(tag=99, timeout=0),
        }
    )
    comm.barrier()  # looking for a message from a rank that has left does run Python
    return found


def test_repeated_messages_run_no_python(ranks):
    assert ranks(2, repeated) == [{}, {}]
