"""Mistakes that MPI lets pass in silence, or words obscurely."""

import warnings

import numpy as np
import pytest

import roundel
from roundel import MPI


def heard(call, *arguments):
    """The warnings of a call that is made twice, since the engine remembers it."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            if request := call(*arguments):
                if isinstance(request, MPI.Prequest):
                    request.Start()
                request.Wait()
    assert all((w.category, w.filename) == (roundel.MismatchWarning, __file__) for w in caught)
    return [str(each.message) for each in caught]


@pytest.mark.parametrize("length", [6, 60_000])
def test_bytes_that_are_received_as_something_else(ranks, length):
    def program(comm):
        world, sent = MPI.COMM_WORLD.Dup(), np.arange(float(length)).reshape(2, -1)
        sends = world.Bcast, world.Ibcast, world.Bcast_init, lambda x: world.Send(x, 1)
        receives = *sends[:3], world.Recv
        for call in (sends, receives)[comm.rank]:
            for x, words in [
                (np.zeros_like(sent), None),
                (np.zeros(length, np.int64), "sends float64, and this rank receives it as int64"),
                (
                    np.zeros_like(sent, order="F"),
                    "in C order, and this rank receives it as one in F",
                ),
                (np.zeros(length), None),
                (np.zeros(length // 2, complex), None),
                (np.zeros(8 * length, np.uint8), None),
                ([np.zeros(length, np.int64), MPI.DOUBLE], "as int64"),
                ([np.zeros(length, np.int64), MPI.BYTE], None),
            ]:
                found = heard(call, x if comm.rank else sent)
                assert [words in text for text in found] == [True] * 2 * bool(words and comm.rank)
                array = x[0] if isinstance(x, list) else x
                assert not comm.rank or array.tobytes("A") == sent.tobytes()

    ranks(2, program)


def test_an_empty_array_may_have_any_dtype(ranks):
    def program(comm):
        world, out = MPI.COMM_WORLD, np.zeros(2, int)
        for full in range(2):
            x = np.arange(2) if comm.rank == full else np.array([])
            assert not heard(world.Gatherv, x, [out, [2 - 2 * full, 2 * full]])
            assert not heard(world.Allgatherv, x, [out, [2 - 2 * full, 2 * full]])
        return out.tolist()

    assert ranks(2, program) == [[0, 1]] * 2


def test_a_warning_comes_once_for_each_line(ranks):
    def program(comm):
        world, x = MPI.COMM_WORLD, np.ones(2, np.int64)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default")
            for _ in range(3):
                world.Allreduce(MPI.IN_PLACE, [x, MPI.DOUBLE])
                world.Allreduce(MPI.IN_PLACE, [x, MPI.DOUBLE])
                world.Allgather(x, np.ones(4))
                world.Bcast(x if comm.rank else np.ones(2))
        return len(caught), len({each.lineno for each in caught})

    assert ranks(2, program) == [(3, 3), (4, 4)]


def test_a_reduction_that_misreads_its_array(ranks):
    def program(comm):
        world, x = MPI.COMM_WORLD, np.ones(2, np.int64)
        for datatype in MPI.BYTE, MPI.INT64_T, MPI.UNSIGNED_LONG:
            assert not heard(world.Allreduce, MPI.IN_PLACE, [x, datatype], MPI.BOR)
        assert not heard(world.Allreduce, MPI.IN_PLACE, [np.ones(2, complex), MPI.DOUBLE])
        return heard(world.Reduce, [x, MPI.DOUBLE], [np.ones(2), MPI.DOUBLE])

    for found in ranks(2, program):
        assert len(found) == 2 and "holds int64, but its datatype, MPI_DOUBLE" in found[0]


@pytest.mark.parametrize("unit", [1, 30_000])
def test_scatterv_into_longer_buffers(ranks, unit):
    def program(comm):
        world, whole, out = MPI.COMM_WORLD.Dup(), np.arange(9.0 * unit), np.empty(5 * unit)
        for counts in [1, 2], [1, 2], [0, 5], [4, 0], [2, 3]:
            out[:], counts = -1, [count * unit for count in counts]
            world.Scatterv([whole, counts] if comm.rank == 0 else None, out)
            own, first = counts[comm.rank], counts[0] * comm.rank
            assert (out[:own] == whole[first : first + own]).all() and (out[own:] == -1).all()
        if comm.rank == 0:
            with pytest.raises(MPI.Exception, match=f"{6 * unit} items of float64.* {5 * unit}$"):
                world.Scatterv([whole, [6 * unit, 0]], out)
            world.Scatterv([whole, [0, 6]], out)
        else:
            with pytest.raises(MPI.Exception, match="float64, that is 6 sent, and room for 5"):
                world.Scatterv(None, out[:5])
        world.Free()

    ranks(2, program)


def test_errors_name_their_cause(ranks):
    def program(comm):
        world, x = MPI.COMM_WORLD.Dup(), np.ones(4)
        for spec in [x, 4 / 2], [x, [2.0, 2]], [x, np.full(2, 2.0)], [x, [2, 2], [0, 2.0]]:
            with pytest.raises(TypeError, match=r"the float 2\.0, but must be an integer.* //"):
                world.Allgatherv(x[:2], spec)
        for value in 1, list(range(100)):
            sending = world.isend(value, comm.rank)
            with pytest.raises(MPI.Exception, match=r"(?s)a pickled object.*send needs recv"):
                world.Recv(x, comm.rank)
            sending.wait()
        world.Send(x, comm.rank)
        with pytest.raises(MPI.Exception, match="sends float64, and this rank receives it as a pi"):
            world.recv(source=comm.rank)
        world.send("legal", comm.rank)
        world.Recv(room := bytearray(100), comm.rank)
        assert MPI.pickle.loads(room) == "legal"

    ranks(2, program)


def test_what_mpi4py_takes_for_an_int(ranks):
    def program(comm):
        world, x = MPI.COMM_WORLD, np.full(1, comm.rank)
        world.Bcast(x, root=np.True_)
        other = 1.0 - comm.rank
        return x[0], world.bcast(comm.rank, 2 / 2), world.sendrecv(comm.rank, other, np.True_)

    assert ranks(2, program) == [(1, 1, 1), (1, 1, 0)]


def test_addresses_of_handles_serve_as_keys():
    names = {MPI._addressof(op): op for op in (MPI.SUM, MPI.MAX, MPI.COMM_WORLD, MPI.DOUBLE)}
    assert len(names) == 4 and names[MPI._addressof(MPI.MAX)] is MPI.MAX
