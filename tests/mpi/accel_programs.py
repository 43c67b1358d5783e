"""Plain mpi4py programs for `roundel.accel`, which check themselves. Usage: accel_programs.py"""

import ctypes
import gc
import operator
import os
import pickle
import threading
import time
import warnings

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size


def total(comm):
    out = np.zeros(1, int)
    comm.Allreduce(np.array([rank + 1]), out)
    return out[0]


def check_the_classes_are_mpi4pys_own():
    assert type(world) is MPI.Intracomm and MPI.get_vendor()[0] != "Roundel"
    assert MPI.Comm.Allreduce.__name__ == "Allreduce" and "Reduce" in world.Allreduce.__doc__
    assert pickle.loads(pickle.dumps(world)) is world


def check_communicators_made_in_any_way():
    class Own(MPI.Intracomm):
        pass

    everyone, (later, request) = size * (size + 1) // 2, world.Idup()
    request.Wait()
    cart, half = world.Create_cart([size]), world.Split(rank % 2, -rank)
    inter = half.Create_intercomm(0, world, max(range(1 - rank % 2, size, 2)))
    assert total(half) == sum(range(1 + rank % 2, size + 1, 2))
    assert total(inter) == everyone - total(half)
    assert half.allgather(rank) == [*range(rank % 2, size, 2)][::-1]
    made = [later, cart, cart.Sub([True]), inter.Merge(), world.Create_group(world.group)]
    made += [Own(world.Dup()), MPI.Comm.f2py(world.Dup().py2f())]
    for comm in made:
        assert total(comm) == total(MPI.Comm(comm)) == everyone
    for comm in (*made, inter, half):
        comm.Free()


def check_a_freed_handle_that_comes_back():
    def resident():
        gc.collect()
        return len(gc.get_objects()), len(os.listdir("/proc/self/fd"))

    for turn in range(120):
        before = resident() if turn == 60 else before if turn > 60 else None  # noqa: F821
        order = sorted(range(size), key=lambda other: (other + turn) % size)
        comm = world.Split(0, order.index(rank))
        assert comm.allgather(rank) == order
        comm.Free()
        step = 1 + turn % 3
        kind = MPI.INT64_T.Create_vector(2, 1, step).Commit()
        x = np.arange(4) + 10 * rank
        world.Bcast([x, 1, kind])
        kind.Free()
        assert x.tolist() == [i + 10 * rank * (i not in (0, step)) for i in range(4)]
    objects, files = np.subtract(resident(), before)
    assert objects < 200 and files <= 0, (objects, files)


def check_threads_that_come_to_communicators_in_any_order():
    comms, found = [world.Dup() for _ in range(3)], {}

    def work(number):
        found[number] = comms[number].allreduce(number)

    threads = [threading.Thread(target=work, args=(n,)) for n in np.roll(range(3), rank).tolist()]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {number: number * size for number in range(3)}


def check_ranks_that_describe_their_data_differently():
    values = np.arange(6.0)
    for turn in range(4):
        x = np.zeros(12)
        kind = MPI.DOUBLE.Create_subarray([6, 2], [6, 1], [0, 0]).Commit()
        placed = MPI.Datatype.Create_struct([6], [MPI.Get_address(x)], [MPI.DOUBLE]).Commit()
        spec, view = [
            (x[:6], x[:6]),
            ([x, 1, kind], x[::2]),
            ([MPI.BOTTOM, 1, placed], x[:6]),
            ([MPI.buffer(x), 6, "d"], x[:6]),
        ][(rank + turn) % 4]
        view[:] = values * (rank == 0)
        world.Bcast(spec, root=np.False_)
        assert (view == values).all() and x.sum() == values.sum()
        kind.Free()
        placed.Free()


def check_what_is_left_to_mpi():
    def add(a, b, datatype):
        np.frombuffer(b)[:] += np.frombuffer(a)

    op, out = MPI.Op.Create(add), np.zeros(1)
    world.Allreduce(np.ones(1), out, op=op)
    pair = np.array([-rank, rank], np.intc)
    world.Allreduce(MPI.IN_PLACE, [pair, MPI.INT_INT], MPI.MINLOC)
    assert out[0] == size and pair.tolist() == [1 - size, size - 1]
    assert world.allreduce(1, lambda a, b: a + b + 0 * rank) == size
    assert world.allreduce(1, operator.add if rank else MPI.SUM) == size
    op.Free()


def check_a_pickler_of_the_programs():
    MPI.pickle.__init__(lambda value: repr(value).encode(), lambda data: eval(data) + 1)
    assert world.bcast(41) == 42
    MPI.pickle.__init__(bytes, bytes)
    for data in (bytes(24), b"\1", bytes(100_000)):  # these look like Roundel's own format
        assert world.bcast(data) == data
    MPI.pickle.__init__(lambda value: pickle.dumps("own"))
    assert world.bcast(np.ones(1)) == "own"
    MPI.pickle.__init__()
    if rank:
        MPI.pickle.PROTOCOL = 4
    for x in (np.arange(3), np.arange(30_000)):
        assert all((got == x).all() for got in world.allgather(x))
        assert all((got[0] == x).all() for got in world.allgather([x]))
    MPI.pickle.PROTOCOL = None
    got = world.bcast(x)
    assert (got == x).all() and got.flags.writeable and not np.shares_memory(got, x)


def check_probes_see_what_was_sent_before_a_barrier():
    probes = world.Iprobe, world.iprobe, world.improbe
    for probe in (*probes, lambda *args: MPI.Message.iprobe(world, *args)):
        requests = [world.isend(tag, 1, tag) for tag in range(5) if rank == 0]
        MPI.Request.waitall(requests)
        world.Barrier()
        if rank == 1:
            assert (found := probe(0, 4))
            assert (world.recv(tag=4) if found is True else found.recv()) == 4
            assert [world.recv() for _ in range(4)] == [0, 1, 2, 3]
            assert not probe(0, 4)
        world.Barrier()


def check_threads_that_come_to_one_communicator_at_once():
    comm, found = world.Dup(), []
    threads = [threading.Thread(target=lambda: found.append(comm.bcast(7))) for _ in range(2)]
    time.sleep(0.1 * bool(rank))
    for thread in threads:
        thread.start()
        if rank:
            thread.join()
    for thread in threads:
        thread.join()
    assert found == [7, 7]
    comm.Free()


def check_buffers_that_only_mpi4py_knows():
    x = np.zeros(4)
    for start in (MPI.buffer.fromaddress(x.ctypes.data, 0), ctypes.c_double.from_buffer(x)):
        x[:] = rank
        world.Scan(MPI.IN_PLACE, [start, 3, MPI.DOUBLE])
        assert x.tolist() == [rank * (rank + 1) / 2] * 3 + [rank]
    kinds = np.array([MPI.DATATYPE_NULL] * size, object)
    kinds[rank], counts = MPI.DOUBLE, np.eye(size, dtype=int)[rank]
    world.Alltoallw([np.full(1, 9.0), counts, [0] * size, kinds], [x, counts, [0] * size, kinds])
    assert x[0] == 9
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        world.Allreduce(MPI.IN_PLACE, [np.ones(2, np.intc), MPI.LOGICAL], MPI.LOR)


def check_waits_keep_mpi_moving():
    x = np.full(2**21, float(rank))
    kind = MPI.DOUBLE.Create_vector(2**20, 1, 2).Commit()
    request = world.Isend([x, 1, kind], 0) if rank == 1 else MPI.Request()
    if rank == 0:
        world.Recv([x, 1, kind], 1)
        assert x.sum() == 2**20
    world.Barrier()
    request.Wait()
    window = MPI.Win.Create(memory := np.zeros(1), comm=world)
    if rank == 0:
        window.Lock(1)
        window.Accumulate(np.ones(1), 1)
        window.Unlock(1)
    world.Barrier()
    window.Free()
    assert memory[0] == (rank == 1)


def check_a_communicator_that_is_left_alone():
    comm, info = world.Dup(), MPI.Info.Create({"roundel_accel": "false"})
    comm.Barrier()
    comm.Set_info(info)
    graph = world.Create_dist_graph_adjacent([], [], info=info)
    assert world.Split_type(MPI.UNDEFINED, 0, info) == MPI.COMM_NULL
    for each in comm, graph, world.Dup(info), world.Dup_with_info(info=info):
        if rank:
            each.Barrier()
        else:
            ctypes.CDLL(MPI.__file__).MPI_Barrier(ctypes.c_void_p(each.handle))
        each.Free()


def check_a_collective_while_the_communicator_is_freed():
    sums = []
    keyval = MPI.Comm.Create_keyval(delete_fn=lambda comm, *_: sums.append(comm.allreduce(1)))
    for used in "never", "before", "after":
        comm = world.Dup()
        if used == "before":
            comm.Barrier()
        comm.Set_attr(keyval, None)
        if used == "after":
            comm.Barrier()
        comm.Free()
        backwards = world.Split(0, -rank)  # which may get the same handle
        assert backwards.alltoall([rank] * size) == [*range(size)][::-1]
        backwards.Free()
    comm = world.Dup()  # this one stays, and only one rank's first call is in the callback
    if rank:
        sums.append(comm.allreduce(1))
    else:
        comm.Set_attr(keyval, None)
        comm.Delete_attr(keyval)
    assert [*sums, comm.allreduce(1)] == [size] * 5
    comm.Free()


def check_what_mpi_lets_pass():
    out = np.full(5, -1)
    world.Scatterv([np.arange(size * 2), [1] + [2] * (size - 1)], out)
    assert (out >= 0).sum() == 1 + (rank > 0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(3):
            world.Scatter(np.ones(size) if rank == 0 else None, np.ones(1, int if rank else float))
            world.Scan(MPI.IN_PLACE, [out, MPI.DOUBLE])
    assert [each.filename for each in caught] == [__file__] * (1 + (rank > 0))
    assert all("int64" in str(each.message) and "float64" in str(each.message) for each in caught)


def check_ranks_that_disagree():
    import roundel

    for _ in range(2):  # the second has the same handle, and is sound at first
        comm = world.Dup()
        comm.Barrier()
        try:
            comm.Allreduce(MPI.IN_PLACE, np.ones(4 + (rank == 1)))
        except MPI.Exception as error:
            assert isinstance(error, roundel.MismatchError) and "float64[5]" in str(error)
            assert error.Get_error_class() == MPI.ERR_TRUNCATE
        else:
            raise AssertionError("no error")
        comm.Free()
    try:
        world.Bcast(np.ones(1), size)
    except MPI.Exception as error:
        assert error.Get_error_class() == MPI.ERR_ROOT
    else:
        raise AssertionError("no error")


checks = [check for name, check in [*globals().items()] if name.startswith("check_")]
for check in checks:
    check()
os.write(1, f"{len(checks)} checks\n".encode())
