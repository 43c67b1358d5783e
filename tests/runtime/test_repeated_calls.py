"""A call that repeats runs none of Roundel's Python. Most calls here get new arrays each time."""

from functools import partial

import numpy as np
import pytest
from repeats import python_in_repeats, python_run_by

from roundel import MPI

ones, empty = np.ones, np.empty
LONG = 20_000


def test_the_first_call_is_seen_to_run_python(ranks):
    def program(comm):
        twin = MPI.COMM_WORLD.Dup()
        calls = (
            lambda: comm.allreduce(ones(3)),
            lambda: comm.objects.allgather(1),
            lambda: twin.Allreduce(ones(3), empty(3)),
        )
        seen = [[bool(python_run_by(call)) for _ in range(2)] for call in calls]
        twin.Free()
        return seen

    assert ranks(2, program) == [[[True, False]] * 3] * 2


# Roundel's own interface


def collectives(comm, rows):
    """For each: the rows of `x` and of `out`, and the keywords."""
    size, counts = comm.size, [rows + rank for rank in range(comm.size)]
    mine, both = counts[comm.rank], [count + comm.rank for count in counts]
    return {
        "alltoall": (size * rows, size * rows, {}),
        "alltoallv": (sum(both), sum(both), {"counts": both, "recv_counts": both}),
        "allgather": (rows, size * rows, {}),
        "allgatherv": (mine, sum(counts), {"counts": counts}),
        "gather": (rows, size * rows, {"root": 1}),
        "gatherv": (mine, sum(counts), {"counts": counts, "root": 1}),
        "scatter": (size * rows, rows, {"root": 1}),
        "scatterv": (sum(counts), mine, {"counts": counts, "root": 1}),
        "reduce_scatter": (size * rows, rows, {}),
        "reduce_scatterv": (sum(counts), mine, {"counts": counts}),
        "allreduce": (rows, rows, {"op": "max"}),
        "reduce": (rows, rows, {"root": 1}),
        "scan": (rows, rows, {"op": np.multiply}),
        "exscan": (rows, rows, {}),
    }


ARRAYS = {
    "plain": lambda rows: ones(rows),
    "strided": lambda rows: ones(2 * rows, "i4")[::2],
    "reversed": lambda rows: ones((rows, 2), "c8")[::-1],
    "transposed": lambda rows: ones((2, 3, rows), "f4").T,
}
TABLES = {"list": list, "tuple": tuple, "int64": np.int64, "int32": np.int32}


def with_counts_as(table, keywords):
    return {name: table(each) if "counts" in name else each for name, each in keywords.items()}


def every_collective(comm, mode):
    def run(name, make, rows, out_rows, keywords):
        method = getattr(comm if mode == "blocking" else comm.nonblocking, name)
        outs = {} if out_rows is None else {"out": make(out_rows)}
        result = method(make(rows), **outs, **keywords)
        return result if mode == "blocking" else result.wait()

    calls = {}
    for length in 3, LONG:
        for (kind, make), table in zip(ARRAYS.items(), TABLES.values(), strict=True):
            label = f"of {length} {kind} rows"
            calls[f"bcast {label}"] = partial(run, "bcast", make, length, None, {"root": 1})
            for name, (rows, out_rows, keywords) in collectives(comm, length).items():
                call, keywords = partial(run, name, make, rows), with_counts_as(table, keywords)
                calls[f"{name} {label}"] = partial(call, out_rows, keywords)
                if mode == "blocking" or not name.startswith("scatter"):
                    calls[f"{name} {label}, with no out"] = partial(call, None, keywords)
    calls["barrier"] = (
        comm.barrier if mode == "blocking" else lambda: comm.nonblocking.barrier().wait()
    )
    return python_in_repeats(calls)


@pytest.mark.parametrize("mode", ["blocking", "nonblocking"])
@pytest.mark.parametrize("size", [2, 3])
def test_every_collective(ranks, size, mode):
    assert ranks(size, every_collective, mode) == [{}] * size


def persistent_requests(comm):
    requests = {"barrier": comm.persistent.barrier(), "bcast": comm.persistent.bcast(ones(3))}
    for kind in "plain", "transposed":
        make = ARRAYS[kind]
        for name, (rows, out_rows, keywords) in collectives(comm, 3).items():
            method = partial(getattr(comm.persistent, name), make(rows), **keywords)
            requests[f"{name} of {kind} rows"] = method(out=make(out_rows))
            requests[f"{name} of {kind} rows, with no out"] = method()
    requests["mean"] = comm.persistent.allreduce(ones(3), op="mean")
    return python_in_repeats(
        {name: lambda each=each: each.start().wait() for name, each in requests.items()}
    )


def scalars(comm):
    calls = {}
    for value in 1.5, 2, True, 1j, np.float32(1), np.float64(1), np.int16(1), np.array(1.0):
        for name in "allreduce", "reduce", "scan", "allgather", "gather", "bcast":
            calls[f"{name} of {value!r}"] = partial(getattr(comm, name), value)
        calls[f"nonblocking {value!r}"] = lambda x=value: comm.nonblocking.allreduce(x).wait()
    return python_in_repeats(calls)


def means(comm):
    return python_in_repeats(
        {
            "array": lambda: comm.allreduce(ones(4, "f4"), op="mean"),
            "out": lambda: comm.allreduce(ones(4), empty(4), op="mean"),
            "scalar": lambda: comm.allreduce(1.5, op="mean"),
            "reduce": lambda: comm.reduce(ones(4), op="mean"),
            "reduce_scatter": lambda: comm.reduce_scatter(ones(4), op="mean"),
            "nonblocking": lambda: comm.nonblocking.allreduce(ones(4), op="mean").wait(),
        }
    )


def counts_left_out(comm):
    rows, is_root = 2 + comm.rank, comm.rank == 0
    return python_in_repeats(
        {
            "alltoallv": lambda: comm.alltoallv(ones(3), [1, 2]),
            "alltoallv with out": lambda: comm.alltoallv(ones(3), [1, 2], empty(4)),
            "allgatherv": lambda: comm.allgatherv(ones(rows)),
            "allgatherv with out": lambda: comm.allgatherv(ones(rows), empty(5)),
            "gatherv": lambda: comm.gatherv(ones(rows)),
            "gatherv with out": lambda: comm.gatherv(ones(rows), empty(5) if is_root else None),
            "scatter": lambda: comm.scatter(ones((4, 2)) if is_root else None),
            "scatterv": lambda: comm.scatterv(ones(5), [2, 3]) if is_root else comm.scatterv(None),
        }
    )


def displacements(comm):
    rows, counts, displs = 2 + comm.rank, [2, 3], [4, 0]
    tables = {"displs": [3, 0], "recv_counts": [2, 2], "recv_displs": [3, 0]}
    return python_in_repeats(
        {
            "alltoallv": lambda: comm.alltoallv(ones(6), [2, 2], empty(6), **tables),
            "allgatherv": lambda: comm.allgatherv(
                ones(rows), empty(6), counts=counts, displs=displs
            ),
            "gatherv": lambda: comm.gatherv(ones(rows), empty(6), counts=counts, displs=displs),
            "scatterv": lambda: comm.scatterv(ones(6), counts, empty(rows), displs=displs),
        }
    )


def in_place(comm):
    whole, counts = np.zeros(4), [2, 2]
    own = whole[2 * comm.rank :][:2]
    return python_in_repeats(
        {
            "allreduce": lambda: comm.allreduce(whole, whole),
            "strided allreduce": lambda: comm.allreduce(whole[::2], whole[::2]),
            "shifted allreduce": lambda: comm.allreduce(whole[1:], whole[:-1]),
            "reduce": lambda: comm.reduce(whole, whole),
            "scan": lambda: comm.scan(whole, whole),
            "exscan": lambda: comm.exscan(whole, whole),
            "alltoall": lambda: comm.alltoall(whole, whole),
            "alltoallv": lambda: comm.alltoallv(whole, counts, whole),
            "allgather": lambda: comm.allgather(own, whole),
            "allgatherv": lambda: comm.allgatherv(own, whole),
            "gather": lambda: comm.gather(own, whole),
            "gatherv": lambda: comm.gatherv(own, whole),
            "scatter": lambda: comm.scatter(whole, own),
            "scatterv": lambda: comm.scatterv(whole, counts, own),
            "reduce_scatter": lambda: comm.reduce_scatter(whole, own),
            "reduce_scatterv": lambda: comm.reduce_scatterv(whole, counts, own),
        }
    )


def messages(comm):
    other, tags, grid = 1 - comm.rank, iter(range(100)), ones((4, 4))

    def one_way(x, *source):
        return comm.recv(x, *source) if comm.rank else comm.send(x, 1, tag=next(tags))

    return python_in_repeats(
        {
            "short": lambda: one_way(ones(3), 0),
            "long": lambda: one_way(ones(LONG), 0),
            "transposed": lambda: one_way(ones((3, LONG)).T, 0),
            "from any rank": lambda: one_way(ones(3)),
            "scalar": lambda: one_way(empty(()) if comm.rank else 1.5),
            "sendrecv": lambda: comm.sendrecv(ones(3), other, empty(3), other, tag=3),
            "columns": lambda: comm.sendrecv(grid[:, 1], other, grid[:, 3], other),
            "in place": lambda: comm.sendrecv(grid, other, grid, other),
        }
    )


def objects(comm):
    objects, value = comm.objects, {"rank": comm.rank, "array": ones(3)}
    return python_in_repeats(
        {
            "bcast": lambda: objects.bcast(value, root=1),
            "gather": lambda: objects.gather(value),
            "allgather": lambda: objects.allgather(value),
            "scatter": lambda: objects.scatter(None if comm.rank else [value, 2]),
            "alltoall": lambda: objects.alltoall((value, None)),
            "reduce": lambda: objects.reduce([1]),
            "allreduce": lambda: objects.allreduce(2**70, op="prod"),
            "message": lambda: objects.recv(0) if comm.rank else objects.send(value, 1, tag=4),
        }
    )


@pytest.mark.parametrize(
    "program",
    [
        persistent_requests,
        scalars,
        means,
        counts_left_out,
        displacements,
        in_place,
        messages,
        objects,
    ],
)
def test_own_interface(ranks, program):
    assert ranks(2, program) == [{}, {}]


# The stand-in for mpi4py

SPECS = {
    "array": lambda count, blocks=1: ones(count * blocks),
    "[array, type]": lambda count, blocks=1: [ones(count * blocks), MPI.DOUBLE],
    "[array, count, type]": lambda count, blocks=1: [ones(9), count, MPI.DOUBLE],
    "(array, count)": lambda count, blocks=1: (ones(9), count),
    "[bytearray, type]": lambda count, blocks=1: [bytearray(4 * count * blocks), MPI.INT],
}
TABLE_SPECS = {
    "[array, counts, displs, type]": lambda: [ones(6), [2, 2], [3, 0], MPI.DOUBLE],
    "[array, (counts, displs), type]": lambda: [ones(6), ((2, 2), (3, 0)), MPI.DOUBLE],
    "[array, counts, type]": lambda: [ones(4), np.int32([2, 2]), MPI.DOUBLE],
    "[array, counts]": lambda: [ones(4), np.int64([2, 2])],
    "array": lambda: ones(4),
}


def in_both_modes(world, arguments):
    """`arguments` has a function that makes them, under a method's name and a remark."""
    calls = {}
    for label, make in arguments.items():
        name = label.split()[0]
        blocking, start = getattr(world, name), getattr(world, f"I{name.lower()}")
        calls[label] = lambda call=blocking, make=make: call(*make())
        calls[f"non-blocking {label}"] = lambda call=start, make=make: call(*make()).Wait()
    return calls


def buffer_collectives(world, rank):
    arguments = {"Barrier": tuple}
    for form, spec in SPECS.items():
        arguments |= {
            f"Bcast of {form}": lambda spec=spec: (spec(2), 1),
            f"Gather of {form}": lambda spec=spec: (spec(2), spec(2, 2), 1),
            f"Scatter of {form}": lambda spec=spec: (spec(2, 2), spec(2), 1),
            f"Allgather of {form}": lambda spec=spec: (spec(2), spec(2, 2)),
            f"Alltoall of {form}": lambda spec=spec: (spec(2, 2), spec(2, 2)),
            f"Reduce of {form}": lambda spec=spec: (spec(2), spec(2), MPI.MAX, 1),
            f"Allreduce of {form}": lambda spec=spec: (spec(2), spec(2)),
            f"Scan of {form}": lambda spec=spec: (spec(2), spec(2), MPI.PROD),
            f"Exscan of {form}": lambda spec=spec: (spec(2), spec(2)),
            f"Reduce_scatter_block of {form}": lambda spec=spec: (spec(2, 2), spec(2)),
            f"Reduce_scatter of {form}": lambda spec=spec: (spec(4), spec(2), [2, 2]),
        }
    for form, spec in TABLE_SPECS.items():
        arguments |= {
            f"Gatherv of {form}": lambda spec=spec: (ones(2), None if rank else spec()),
            f"Scatterv of {form}": lambda spec=spec: (None if rank else spec(), ones(2)),
            f"Allgatherv of {form}": lambda spec=spec: (ones(2), spec()),
            f"Alltoallv of {form}": lambda spec=spec: (spec(), spec()),
        }
    return in_both_modes(world, arguments)


def buffers_in_place(world, rank):
    here, table = MPI.IN_PLACE, TABLE_SPECS["[array, counts, displs, type]"]
    arguments = {
        "Allreduce": lambda: (here, ones(2), MPI.MIN),
        "Scan": lambda: (here, [ones(2), MPI.DOUBLE]),
        "Reduce": lambda: (ones(2), None) if rank else (here, ones(2)),
        "Reduce_scatter_block": lambda: (here, ones(4)),
        "Gather": lambda: (ones(2), None) if rank else (here, ones(4)),
        "Scatter": lambda: (None, ones(2)) if rank else (ones(4), here),
        "Allgather": lambda: (here, ones(4)),
        "Allgather with a count": lambda: ([here, 0, MPI.DOUBLE], ones(4)),
        "Allgatherv": lambda: (here, table()),
        "Alltoall": lambda: (here, ones(4)),
        "Alltoallv": lambda: (here, table()),
    }
    return in_both_modes(world, arguments)


def derived_types(world, rank):
    rows = [MPI.DOUBLE.Create_subarray([4, 4], [2, 4], [at, 0]).Commit() for at in (0, 2)]
    columns = [MPI.DOUBLE.Create_subarray([4, 4], [4, 2], [0, at]).Commit() for at in (0, 2)]
    arguments = {
        "Alltoallw": lambda: ([ones(16), rows], [ones(16), columns]),
        "Alltoallw with tables": lambda: (
            [ones(16), ([1, 1], [0, 0]), rows],
            [ones(16), [1, 1], [0, 0], columns],
        ),
        "Bcast": lambda: ([ones(16), 1, columns[1]],),
        "Allreduce": lambda: ([ones(16), columns[0]], [ones(16), columns[0]]),
    }
    return in_both_modes(world, arguments)


def buffer_messages(world, rank):
    other, status, grid = 1 - rank, MPI.Status(), ones((4, 4))
    column = MPI.DOUBLE.Create_vector(4, 1, 4).Commit()
    cells = grid.reshape(-1)
    kept = [world.Recv_init(ones(2), other, 9), world.Send_init(ones(2), other, 9)]
    total = world.Allreduce_init(ones(2), ones(2))

    def both(make):
        return [world.Irecv(make(), source=other, tag=3), world.Isend(make(), dest=other, tag=3)]

    def one_way(send, make, **keywords):
        return world.Recv(make(), **keywords) if rank else send(make(), 1)

    calls = {
        "Ssend with a status": partial(one_way, world.Ssend, partial(ones, LONG), status=status),
        "Sendrecv": lambda: world.Sendrecv(ones(2), other, 1, ones(2), other, 1, status),
        "Sendrecv of columns": lambda: world.Sendrecv(
            [cells[1:], 1, column], other, recvbuf=[cells[3:], 1, column]
        ),
        "Sendrecv with nobody": lambda: world.Sendrecv(
            ones(2), MPI.PROC_NULL, recvbuf=ones(2), source=MPI.PROC_NULL
        ),
        "Sendrecv_replace": lambda: world.Sendrecv_replace(grid, other),
        "Wait": lambda: [request.Wait(status) for request in both(partial(ones, 2))],
        "Start": lambda: [request.Start() for request in kept] + [MPI.Request.Waitall(kept)],
        "Allreduce_init": lambda: (total.Start(), total.Wait()),
    }
    for form, spec in SPECS.items():
        calls[f"Send of {form}"] = partial(one_way, world.Send, partial(spec, 2), source=0)
        calls[f"Waitall of {form}"] = lambda spec=spec: MPI.Request.Waitall(both(partial(spec, 2)))
    return calls


def neighbours(world, rank):
    line = world.Create_cart([2], [False])
    table, types = TABLE_SPECS["[array, counts, displs, type]"], [MPI.DOUBLE] * 2
    arguments = {
        "Neighbor_allgather": lambda: (ones(2), ones(4)),
        "Neighbor_allgatherv": lambda: (ones(2), table()),
        "Neighbor_alltoall": lambda: (ones(4), [ones(4), MPI.DOUBLE]),
        "Neighbor_alltoallv": lambda: (table(), table()),
        "Neighbor_alltoallw": lambda: [[ones(4), [2, 2], [0, 16], types] for _ in range(2)],
    }
    return in_both_modes(line, arguments) | {
        "neighbor_allgather": lambda: line.neighbor_allgather("a"),
        "neighbor_alltoall": lambda: line.neighbor_alltoall(["a", "b"]),
    }


def lower_case(world, rank):
    other, value, status = 1 - rank, {"array": ones(3)}, MPI.Status()
    return {
        "barrier": world.barrier,
        "bcast": lambda: world.bcast(value, root=1),
        "gather": lambda: world.gather(value),
        "allgather": lambda: world.allgather(value),
        "scatter": lambda: world.scatter(None if rank else [value, 2]),
        "alltoall": lambda: world.alltoall([value, None]),
        "reduce": lambda: world.reduce(1.5),
        "allreduce": lambda: world.allreduce(1),
        "max": lambda: world.allreduce(1, op=MPI.MAX),
        "scan": lambda: world.scan(1),
        "exscan": lambda: world.exscan(1),
        "send": lambda: world.recv(status=status) if rank else world.send(value, 1, 7),
        "sendrecv": lambda: world.sendrecv(value, other, source=other),
        "wait": lambda: [each.wait() for each in (world.isend(value, other), world.irecv())],
        "waitall": lambda: MPI.Request.waitall([world.irecv(), world.isend(value, other)]),
    }


@pytest.mark.parametrize(
    "calls_on",
    [buffer_collectives, buffers_in_place, derived_types, buffer_messages, neighbours, lower_case],
)
def test_stand_in(ranks, calls_on):
    def program(comm):
        twin = MPI.COMM_WORLD.Dup()
        found = python_in_repeats(calls_on(twin, comm.rank))
        twin.Free()
        return found

    assert ranks(2, program) == [{}, {}]
