"""The class of each mistake, the first time and when a right call of its form came before."""

import numpy as np
import pytest

from roundel import MPI


def class_of(call, *arguments):
    with pytest.raises(MPI.Exception) as caught:
        call(*arguments)
    error = caught.value
    assert error.Get_error_class() == MPI.Get_error_class(error.Get_error_code())
    return error.Get_error_class()


def mistakes(world):
    """A class, a method, its right arguments, and for one position a wrong one."""
    rank, x, out, double = world.rank, np.ones(4), np.ones(4), MPI.DOUBLE
    swap = [x, rank, 0, out, rank, 0]
    pair, raw, freed = (double.Create_contiguous(2) for _ in range(3))
    pair.Commit()
    freed.Commit().Free()
    for call in world.Sendrecv, world.sendrecv:
        yield MPI.ERR_RANK, call, swap, 1, 2
        yield MPI.ERR_RANK, call, swap, 1, MPI.ANY_SOURCE
        yield MPI.ERR_RANK, call, swap, 4, -77
        yield MPI.ERR_TAG, call, swap, 2, MPI.ANY_TAG
        yield MPI.ERR_TAG, call, swap, 5, -77
    for root in 2, -77, MPI.ROOT, MPI.PROC_NULL:
        yield MPI.ERR_ROOT, world.Bcast, [x, 0], 1, root
        yield MPI.ERR_ROOT, world.bcast, [x, 0], 1, root
        yield MPI.ERR_ROOT, world.Reduce, [x, out, MPI.SUM, 0], 3, root
    table = [[x, [2, 2], [0, 2], double], [out, [2, 2], [0, 2], double]]
    yield MPI.ERR_COUNT, world.Alltoallv, table, 0, [x, [2, -2], [0, 2], double]
    yield MPI.ERR_BUFFER, world.Alltoallv, table, 1, [out, [2, 2], [0, 3], double]
    yield MPI.ERR_BUFFER, world.Alltoallv, table, 1, [out, [2, 2], [-1, 2], double]
    typed = [[x, [1, 1], [0, 16], [pair, pair]], [out, [1, 1], [0, 16], [pair, pair]]]
    yield MPI.ERR_COUNT, world.Alltoallw, typed, 0, [x, [1, -1], [0, 16], [pair, pair]]
    yield MPI.ERR_BUFFER, world.Alltoallw, typed, 1, [out, [1, 1], [0, 17], [pair, pair]]
    yield MPI.ERR_BUFFER, world.Bcast, [[x, 2, pair]], 0, [x, 3, pair]
    yield MPI.ERR_BUFFER, world.Sendrecv, [[x, 4, double], *swap[1:]], 0, [x, 5, double]
    for bad in raw, freed, MPI.DATATYPE_NULL:
        yield MPI.ERR_TYPE, world.Bcast, [[x, 2, pair]], 0, [x, 2, bad]
        yield MPI.ERR_TYPE, world.Sendrecv, [[x, 2, pair], *swap[1:]], 0, [x, 2, bad]
        yield MPI.ERR_TYPE, world.Alltoallw, typed, 0, [x, [1, 1], [0, 16], [pair, bad]]
    for bad in MPI.BAND, MPI.MAXLOC, MPI.REPLACE, MPI.OP_NULL:
        yield MPI.ERR_OP, world.Allreduce, [x, out, MPI.SUM], 2, bad


def test_bad_arguments(ranks):
    def program(comm):
        world = MPI.COMM_WORLD.Dup()
        for number, (expected, call, right, position, value) in enumerate(mistakes(world)):
            wrong = [*right[:position], value, *right[position + 1 :]]
            for _ in range(2):
                assert class_of(call, *wrong) == expected, (number, wrong)
                call(*right)
        world.Free()

    ranks(2, program)


def test_handles_that_are_freed_between_two_calls(ranks):
    def program(comm):
        world, x, out = MPI.COMM_WORLD.Dup(), np.ones(4), np.ones(4)
        pair, op = MPI.DOUBLE.Create_contiguous(2).Commit(), MPI.Op.Create(lambda *_: None)
        found = []
        for handle, call, arguments in [
            (pair, world.Bcast, ([x, 2, pair],)),
            (op, world.Allreduce, (x, out, op)),
            (world, world.Allreduce, (x, out)),
        ]:
            call(*arguments)
            handle.Free()
            found.append(class_of(call, *arguments))
        return found

    assert ranks(2, program) == [[MPI.ERR_TYPE, MPI.ERR_OP, MPI.ERR_COMM]] * 2


@pytest.mark.parametrize("length", [4, 50_000])
def test_every_kind_of_receive_reports_a_truncation(ranks, length):
    def program(comm):
        world, whole = MPI.COMM_WORLD.Dup(), np.full(2 * length, -1.0)
        gaps = [whole, 1, MPI.DOUBLE.Create_vector(length - 1, 1, 2).Commit()]

        def persistent(buffer):
            request = world.Recv_init(buffer, 1)
            request.Start()
            request.Wait()

        found = set()
        for receive in (
            world.Recv,
            lambda buffer: world.Irecv(buffer).Wait(),
            lambda buffer: world.Sendrecv(None, MPI.PROC_NULL, recvbuf=buffer),
            lambda buffer: world.Mprobe().Recv(buffer),
            persistent,
        ):
            for buffer in whole[: length - 1], gaps:
                if comm.rank:
                    world.Send(np.ones(length), 0)
                else:
                    found.add(class_of(receive, buffer))
                    assert (whole[length - 1 :: 2] == -1).all()
        world.Free()
        return found

    assert ranks(2, program) == [{MPI.ERR_TRUNCATE}, set()]
