"""Point-to-point messages."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs import DTYPES, LAYOUTS, Memory, values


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
        (ValueError, "dest is 5", lambda: comm.sendrecv(x, 5, x, other)),
        (ValueError, "source is 5", lambda: comm.sendrecv(x, other, x, 5)),
    ]:
        with pytest.raises(error, match=text):
            call()
    return comm.sendrecv([comm.rank], other, np.empty(1, int), other).item()


def test_bad_arguments_send_nothing(ranks):
    assert ranks(2, bad_arguments) == [1, 0]
