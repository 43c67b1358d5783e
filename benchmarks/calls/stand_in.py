"""mpi4py code, which runs unchanged on `roundel.MPI` and on mpi4py."""

from __future__ import annotations

from itertools import cycle
from typing import Any

import numpy as np

from . import parts
from .call import IN_PLACE, RANKS, UNWRITTEN, Call, Names
from .parts import objects, on_root, one_buffer, out_on_root, uneven, x_on_root

HALO_WIDTH = 4
"""The columns of the array whose halo is exchanged."""
VARIANTS = 2048


def _kept_blocks(v: Names) -> Any:
    return np.concatenate([np.split(x, RANKS)[rank] for rank, x in enumerate(v.inputs)])


def _exchanged(v: Names) -> Any:
    return np.concatenate([np.split(x, RANKS)[v.rank] for x in v.inputs])


def _table(v: Names) -> None:
    """`table[source][dest]` elements go each way: `sent` from this rank, and `got` to it."""
    step = max(v.n // 4, 1)
    v.table = [[v.n - step, v.n + step], [v.n + step, v.n - step]]
    v.sent, v.got = v.table[v.rank], [row[v.rank] for row in v.table]
    v.floats = [v.MPI.FLOAT] * RANKS


def _new_tables(v: Names) -> None:
    """A long series of those, with blocks of half to 1.5 times the size."""
    reach = max(v.n // 2, 1)
    steps = np.random.default_rng(0).integers(1, reach + 1, (VARIANTS // 2, 1, RANKS, RANKS))
    # Each long block is followed by an equally short one, so all batches move the same bytes.
    tables = (v.n + steps * np.reshape([1, -1], (2, 1, 1))).reshape(-1, RANKS, RANKS)
    columns = tables, tables[:, v.rank], tables[:, :, v.rank]
    v.tables = cycle(zip(*(each.tolist() for each in columns), strict=True))
    v.floats = [v.MPI.FLOAT] * RANKS


def _by_table(v: Names) -> Any:
    pairs = zip(v.inputs, v.table, strict=True)
    return np.concatenate([x[sum(row[: v.rank]) :][: row[v.rank]] for x, row in pairs])


def _by_first_row(v: Names) -> Any:
    return np.concatenate([x[:count] for x, count in zip(v.inputs, v.table[0], strict=True)])


def _transpose(name: str, dimensions: int, split: int, join: int) -> Call:
    """Cut an array along one axis and join it along another, with a subarray type per block."""

    def shape(v: Names, doubled: int | None = None) -> list[int]:
        """As near to a cube as factors of two allow."""
        sides = [1] * (dimensions - 1) + [v.n]
        for axis in cycle(range(dimensions - 1)):
            if sides[-1] % 2 or sides[-1] < 4 * sides[axis]:
                break
            sides[axis], sides[-1] = sides[axis] * 2, sides[-1] // 2
        return [side * (RANKS if axis == doubled else 1) for axis, side in enumerate(sides)]

    def types(v: Names, axis: int) -> list[Any]:
        block = shape(v)
        corners = np.outer(range(RANKS), np.eye(dimensions, dtype=int)[axis] * block).tolist()
        made = [v.MPI.FLOAT.Create_subarray(shape(v, axis), block, at).Commit() for at in corners]
        v.to_free += made
        return made

    def setup(v: Names) -> None:
        v.cuts, v.joins, v.ones, v.zeros = types(v, split), types(v, join), [1, 1], [0, 0]

    def expected(v: Names) -> Any:
        blocks = [np.split(x.reshape(shape(v, split)), RANKS, split)[v.rank] for x in v.inputs]
        return np.concatenate(blocks, join).ravel()

    statement = "comm.Alltoallw([x, ones, zeros, cuts], [out, ones, zeros, joins])"
    return Call(name, statement, expected, blocks=(2, 2), setup=[setup])


def _columns(v: Names) -> None:
    v.column = v.MPI.FLOAT.Create_vector(v.n, 1, HALO_WIDTH).Commit()
    v.to_free.append(v.column)
    v.edge, v.ghost = v.x[1:], v.x[HALO_WIDTH - 1 :]


def _with_halo(v: Names) -> Any:
    grid = v.inputs[v.rank].copy()
    grid[HALO_WIDTH - 1 :: HALO_WIDTH] = v.inputs[v.peer][1::HALO_WIDTH]
    return grid


def _line(v: Names) -> None:
    """Not a ring: MPIs differ in the order of two blocks that come from one neighbour."""
    v.line = v.comm.Create_cart([RANKS], periods=[False])
    v.to_free.append(v.line)


def _from_neighbours(v: Names) -> Any:
    blocks = np.full((2, v.n), UNWRITTEN, np.float32)
    blocks[v.peer] = np.split(v.inputs[v.peer], 2)[v.rank]
    return blocks.ravel()


def _status(v: Names) -> None:
    v.status = v.MPI.Status()


_NEXT = "table, sent, got = next(tables)\n"
_ALLTOALLW = (
    "comm.Alltoallw([x, sent, [0, 4 * sent[0]], floats], [out, got, [0, 4 * got[0]], floats])"
)
_FROM_ANY = "out = comm.recv(source=MPI.ANY_SOURCE, tag=MPI.ANY_TAG, status=status)"

CALLS = [
    Call("Allreduce", "comm.Allreduce(x, out)", parts.total),
    Call("Allgather", "comm.Allgather(x, out)", parts.joined, blocks=(1, 2)),
    Call("Alltoall", "comm.Alltoall(x, out)", _exchanged, blocks=(2, 2)),
    Call("Bcast", "comm.Bcast(out, root=0)", parts.roots, setup=[one_buffer]),
    Call("Reduce", "comm.Reduce(x, out, root=0)", on_root(parts.total), setup=[out_on_root]),
    Call(
        "Scatter",
        "comm.Scatter(x, out, root=0)",
        parts.block_of_root,
        blocks=(2, 1),
        setup=[x_on_root],
    ),
    Call(
        "Barrier",
        "comm.Barrier()",
        parts.held_back,
        setup=[parts.clocks],
        length=RANKS,
        trial=parts.BARRIER_TRIAL,
    ),
    Call(
        "Allreduce, in place",
        "comm.Allreduce(MPI.IN_PLACE, x, op=MPI.SUM)",
        parts.total,
        result="x",
        trial=IN_PLACE,
    ),
    Call(
        "Allgather, in place",
        "comm.Allgather(MPI.IN_PLACE, x)",
        _kept_blocks,
        blocks=(2, 0),
        result="x",
    ),
    Call(
        "Alltoall, in place",
        "comm.Alltoall(MPI.IN_PLACE, x)",
        _exchanged,
        blocks=(2, 0),
        result="x",
        trial=IN_PLACE,
    ),
    Call(
        "Allreduce, typed",
        "comm.Allreduce([x, MPI.FLOAT], [out, MPI.FLOAT], op=MPI.SUM)",
        parts.total,
    ),
    Call(
        "Alltoall, typed with counts",
        "comm.Alltoall([x, n, MPI.FLOAT], [out, n, MPI.FLOAT])",
        _exchanged,
        blocks=(2, 2),
    ),
    Call(
        "Gatherv",
        ("comm.Gatherv(part, [out, counts, displs, MPI.FLOAT])", "comm.Gatherv(part, None)"),
        on_root(parts.joined_parts),
        blocks=(2, 2),
        setup=[uneven, out_on_root],
    ),
    Call(
        "Scatterv",
        (
            "comm.Scatterv([x, counts, displs, MPI.FLOAT], out_part)",
            "comm.Scatterv(None, out_part)",
        ),
        parts.part_of_root,
        blocks=(2, 2),
        setup=[uneven],
        result="out_part",
    ),
    Call(
        "Allgatherv",
        "comm.Allgatherv(part, [out, counts, displs, MPI.FLOAT])",
        parts.joined_parts,
        blocks=(2, 2),
        setup=[uneven],
    ),
    Call(
        "Allgatherv, new counts",
        _NEXT + "comm.Allgatherv(x[: table[0][rank]], [out, table[0]])",
        _by_first_row,
        blocks=(2, 4),
        setup=[_new_tables],
        result="out[: sum(table[0])]",
    ),
    Call(
        "Alltoallv",
        "comm.Alltoallv([x, sent], [out, got])",
        _by_table,
        blocks=(2, 2),
        setup=[_table],
    ),
    Call(
        "Alltoallv, new counts",
        _NEXT + "comm.Alltoallv([x, sent], [out, got])",
        _by_table,
        blocks=(4, 4),
        setup=[_new_tables],
        result="out[: sum(got)]",
    ),
    Call("Alltoallw", _ALLTOALLW, _by_table, blocks=(2, 2), setup=[_table]),
    Call(
        "Alltoallw, new counts",
        _NEXT + _ALLTOALLW,
        _by_table,
        blocks=(4, 4),
        setup=[_new_tables],
        result="out[: sum(got)]",
    ),
    _transpose("Alltoallw, 2-D subarrays", dimensions=2, split=1, join=0),
    _transpose("Alltoallw, 3-D subarrays", dimensions=3, split=2, join=1),
    Call("Iallreduce, Wait", "comm.Iallreduce(x, out).Wait()", parts.total),
    Call(
        "Neighbor_alltoall",
        "line.Neighbor_alltoall(x, out)",
        _from_neighbours,
        blocks=(2, 2),
        setup=[_line],
    ),
    Call("Sendrecv", "comm.Sendrecv(x, dest=peer, recvbuf=out, source=peer)", parts.peers),
    Call(
        "Sendrecv, column halo",
        "comm.Sendrecv([edge, 1, column], peer, 0, [ghost, 1, column], peer)",
        _with_halo,
        blocks=(HALO_WIDTH, 0),
        setup=[_columns],
        result="x",
    ),
    Call(
        "Send, Recv, round trip",
        ("comm.Send(x, 1); comm.Recv(out, 1)", "comm.Recv(out, 0); comm.Send(out, 0)"),
        parts.roots,
    ),
    Call(
        "Irecv, Isend, Waitall",
        "MPI.Request.Waitall([comm.Irecv(out, peer), comm.Isend(x, peer)])",
        parts.peers,
    ),
    Call("bcast", "out = comm.bcast(value, root=0)", parts.roots_value, setup=[objects]),
    Call(
        "bcast of a small dict",
        "out = comm.bcast(value, root=0)",
        lambda v: parts.settings_of(v.inputs[0]),
        setup=[parts.settings],
        length=2,
    ),
    Call("allgather", "out = comm.allgather(value)", parts.all_values, setup=[objects]),
    Call("gather", "out = comm.gather(value, root=0)", on_root(parts.all_values), setup=[objects]),
    Call(
        "scatter",
        "out = comm.scatter(values, root=0)",
        parts.value_from_root,
        blocks=(2, 1),
        setup=[objects],
    ),
    Call(
        "alltoall",
        "out = comm.alltoall(values)",
        lambda v: [parts.as_objects(v, x)[v.rank] for x in v.inputs],
        blocks=(2, 1),
        setup=[objects],
    ),
    Call("allreduce", "out = comm.allreduce(value)", parts.total_value, setup=[objects]),
    Call(
        "send, recv from any source, round trip",
        (
            f"comm.send(value, 1, tag=7); {_FROM_ANY}",
            f"{_FROM_ANY}; comm.send(out, status.Get_source(), tag=8)",
        ),
        lambda v: [parts.roots_value(v), v.peer, 7 + v.peer],
        setup=[objects, _status],
        result="[out, status.Get_source(), status.Get_tag()]",
    ),
]
