import operator

import numpy as np
from common import MODES, blank, call, data, halves
from mpi4py import MPI


def check_even_collectives(comm):
    rank, size, root = comm.rank, comm.size, comm.size // 2
    for mode in MODES:
        for name, sent, received, named in [
            ("Gather", 2, 2 * size, {"root": root}),
            ("Scatter", 2 * size, 2, {"root": root}),
            ("Allgather", 2, 2 * size, {}),
            ("Alltoall", 2 * size, 2 * size, {}),
            ("Reduce", 3, 3, {"root": root, "op": MPI.MAX}),
            ("Allreduce", 3, 3, {}),
            ("Reduce_scatter_block", 2 * size, 2, {}),
            ("Scan", 3, 3, {}),
            ("Exscan", 3, 3, {}),
        ]:
            out = blank(received)
            call(comm, mode, name, data(rank, sent), out, **named)
            yield mode, name, None if name == "Exscan" and rank == 0 else out
        x = data(rank, 3)
        call(comm, mode, "Bcast", [x, (2, 1)], root=root)
        assert x.tolist() == [data(rank, 1)[0], *data(root, 3)[1:]]
        yield mode, "Bcast", x


def check_uneven_collectives(comm):
    rank, size, root = comm.rank, comm.size, comm.size - 1
    counts = [(r + 1) % 3 for r in range(size)]
    displs = [3 * (size - 1 - r) for r in range(size)]
    pairs = [(r + rank) % 3 for r in range(size)]
    for mode in MODES:
        mine, outs = data(rank, counts[rank]), [blank(3 * size) for _ in range(4)]
        call(
            comm,
            mode,
            "Gatherv",
            mine,
            [outs[0], counts, displs, "l"] if rank == root else "no",
            root,
        )
        call(comm, mode, "Allgatherv", mine, [outs[1], (counts, displs)])
        call(
            comm,
            mode,
            "Scatterv",
            [data(rank, 3 * size), counts, displs, MPI.LONG],
            [outs[2], counts[rank]],
            root,
        )
        call(
            comm,
            mode,
            "Alltoallv",
            [data(rank, sum(pairs)), pairs],
            [outs[3], np.array(pairs), 3, None],
        )
        call(comm, mode, "Reduce_scatter", data(rank, sum(counts)), mine, counts)
        yield mode, outs, mine
    for dtype in ("i2", "f8", "i2"):
        out = blank(3 * size, dtype)
        comm.Alltoallv([data(rank, 3 * size, dtype), pairs], [out, (np.array(pairs, "i"), displs)])
        yield out


def check_in_place(comm):
    rank, size, root = comm.rank, comm.size, comm.size // 2
    pairs = [(r + rank) % 3 for r in range(size)]
    for name in ("Allreduce", "Allgather", "Alltoall", "Scan", "Reduce_scatter_block"):
        x = data(rank, 2 * size)
        getattr(comm, name)(MPI.IN_PLACE, x)
        yield name, x[:2] if name == "Reduce_scatter_block" else x
    x, y, z, w = (data(rank, 3 * size) for _ in range(4))
    comm.Alltoallv(MPI.IN_PLACE, [x, pairs, 3, MPI.LONG])
    comm.Reduce(MPI.IN_PLACE if rank == root else y, y if rank == root else None, root=root)
    comm.Gather(MPI.IN_PLACE if rank == root else z[:3], z, root)
    comm.Scatter(w, MPI.IN_PLACE if rank == root else w[:3], root)
    yield x, y, z, w


def check_datatypes_in_collectives(comm):
    """A matrix is transposed by its datatypes alone."""
    rank, size = comm.rank, comm.size
    column = MPI.LONG.Create_vector(2, 1, size).Create_resized(0, 8).Commit()
    faces = [MPI.LONG.Create_subarray([2, size], [2, 1], [0, r]).Commit() for r in range(size)]
    rows = [2] * size, [16 * r for r in range(size)]
    for mode in MODES:
        outs = [blank(2 * size) for _ in range(4)]
        call(comm, mode, "Allgather", data(rank, 2), [outs[0], 1, column])
        call(comm, mode, "Alltoall", [data(rank, 2 * size), 1, column], outs[1])
        call(
            comm,
            mode,
            "Alltoallw",
            [data(rank, 2 * size), faces],
            [outs[2], rows, [MPI.LONG] * size],
        )
        call(comm, mode, "Bcast", [outs[3], 1, column] if rank else data(0, 2))
        yield mode, outs
    x = data(rank, 2 * size)
    comm.Alltoallw(MPI.IN_PLACE, [x, faces])
    yield x


def check_persistent_requests_read_afresh(comm):
    every_other = MPI.LONG.Create_vector(2, 1, 2).Commit()
    x, total, gathered = blank(3), blank(3), blank(2 * comm.size)
    requests = [comm.Allreduce_init(x, total), comm.Allgather_init([x, every_other], gathered)]
    every_other.Free()
    for turn in range(3):
        x[:] = data(comm.rank, 3) + turn
        MPI.Prequest.Startall(requests)
        MPI.Request.Waitall(requests)
        assert total.tolist() == sum(data(r, 3) + turn for r in range(comm.size)).tolist()
        yield total, gathered, list(map(bool, requests))
    for request in requests:
        request.Free()


def check_predefined_operators(comm):
    x = np.array([comm.rank + 1, comm.rank % 2, 0, 6], "i")
    for name in ["MAX", "MIN", "SUM", "PROD", "LAND", "LOR", "LXOR", "BAND", "BOR", "BXOR"]:
        out, local, op = blank(4, "i"), np.array([3, 0, 0, 5], "i"), getattr(MPI, name)
        comm.Allreduce(x, out, op)
        op.Reduce_local(x, local)
        yield name, out, local, op(6, 3), op(0, 3)
    for code, datatype in [("f8", MPI.DOUBLE_INT), ("i2", MPI.SHORT_INT), ("i4", MPI.TWOINT)]:
        pairs = np.array(
            [(comm.rank % 2, comm.rank), (7, -comm.rank)], np.dtype(f"{code},i4", align=True)
        )
        for op in (MPI.MINLOC, MPI.MAXLOC):
            out = np.zeros_like(pairs)
            comm.Allreduce([pairs, datatype], [out, datatype], op)
            yield code, out, comm.allreduce((comm.rank % 2, comm.rank), op)


def compose(left, right, datatype):
    """(a, b)(c, d) = (ac, bc + d), on elements that have a gap between their two numbers."""
    first, second = (np.frombuffer(side, "i8").reshape(-1, 3) for side in (left, right))
    second[:, 2] += first[:, 2] * second[:, 0]
    second[:, 0] *= first[:, 0]


def check_operator_that_does_not_commute(comm):
    datatype = MPI.LONG.Create_vector(2, 1, 2).Commit()
    op = MPI.Op.Create(compose, commute=False)
    x, scanned, total = np.array([10, 0, comm.rank + 1] * 2), blank(6), blank(6)
    comm.Scan([x, datatype], [scanned, datatype], op)
    request = comm.Iallreduce([x, datatype], [total, datatype], op)
    datatype.Free()
    request.Wait()
    op.Free()
    assert total.tolist() == [10**comm.size, -1, int("123456789"[: comm.size])] * 2
    yield scanned, total


def check_object_collectives(comm):
    rank, size, root = comm.rank, comm.size, comm.size - 1
    yield comm.bcast({"from": rank}, root), len(comm.bcast("x" * 5000 * (rank + 1), root=root))
    yield comm.gather([rank] * rank, root), comm.allgather(str(rank))
    yield comm.scatter([(rank, r) for r in range(size)] if rank == root else None, root)
    yield comm.alltoall([f"{rank}>{r}" for r in range(size)])
    yield comm.reduce([rank], root=root), comm.allreduce(rank + 2, MPI.PROD)
    yield comm.scan(str(rank)), comm.exscan(str(rank), operator.add)
    yield comm.allreduce(data(rank, 50_000))[::9999]


def check_collectives_between_groups(comm):
    if comm.size == 1:
        return
    inter = halves(comm)
    rank, ours, theirs, odd = comm.rank, inter.size, inter.remote_size, comm.rank % 2
    root = 0 if odd else MPI.ROOT if inter.rank == 0 else MPI.PROC_NULL
    for mode in MODES:
        for name, sent, received, named in [
            ("Allgather", 1 + odd, (2 - odd) * theirs, {}),
            ("Alltoall", theirs, theirs, {}),
            ("Allreduce", 2, 2, {}),
            ("Reduce_scatter_block", ours * theirs, theirs, {}),
            ("Gather", 2, 2 * theirs, {"root": root}),
            ("Scatter", 2 * theirs, 2, {"root": root}),
            ("Reduce", 2, 2, {"root": root}),
        ]:
            out = blank(received)
            call(inter, mode, name, data(rank, sent), out, **named)
            yield mode, name, out
    yield inter.bcast(rank, root), inter.gather(rank, root), inter.allreduce([rank])
    yield inter.scatter(list(range(theirs)), root), inter.alltoall([rank] * theirs)
    inter.Free()
