"""Calls of Roundel's own interface. Each rival does the same job in mpi4py."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np

from . import parts
from .call import RANKS, Call, Names, Statement
from .parts import objects, on_root, one_buffer, out_on_root, uneven, x_on_root


def _lengths(v: Names) -> None:
    """Buffers in which an mpi4py program exchanges counts."""
    v.length, v.lengths = np.empty(1, np.int64), np.empty(RANKS, np.int64)


def _scalar(v: Names) -> None:
    objects(v)
    v.mine, v.summed = np.empty(1), np.empty(1)


def _strided(v: Names) -> None:
    v.strided, v.packed = v.x[::2], np.empty_like(v.out)
    if v.MPI:
        v.vector = v.MPI.FLOAT.Create_vector(v.n, 1, 2).Commit()
        v.to_free.append(v.vector)


def _pkl5(v: Names) -> None:
    if v.MPI:
        v.pkl5 = import_module("mpi4py.util.pkl5").Intracomm(v.comm)


def _with_objects(name: str, source: Statement, expected: Any, **options: Any) -> Call:
    """`source` has `{0}` for the communicator. mpi4py's `pkl5` sends arrays out of band."""

    def on(target: str) -> Statement:
        if isinstance(source, str):
            return source.format(target)
        return source[0].format(target), source[1].format(target)

    options = {"setup": [objects, _pkl5], "rivals": [on("comm"), on("pkl5")]} | options
    return Call(f"objects.{name}", on("comm.objects"), expected, **options)


CALLS = [
    Call("bcast", "comm.bcast(out)", parts.roots, rivals=["comm.Bcast(out)"], setup=[one_buffer]),
    Call(
        "reduce",
        "comm.reduce(x, out)",
        on_root(parts.total),
        rivals=["comm.Reduce(x, out)"],
        setup=[out_on_root],
    ),
    Call(
        "gather",
        "comm.gather(x, out)",
        on_root(parts.joined),
        rivals=["comm.Gather(x, out)"],
        blocks=(1, 2),
        setup=[out_on_root],
    ),
    Call(
        "gather, no out",
        "out = comm.gather(x)",
        on_root(parts.joined),
        rivals=[
            ("out = np.empty(2 * n, x.dtype); comm.Gather(x, out)", "out = comm.Gather(x, None)")
        ],
    ),
    Call(
        "gatherv",
        "comm.gatherv(part, out, counts=counts)",
        on_root(parts.joined_parts),
        rivals=[("comm.Gatherv(part, [out, counts])", "comm.Gatherv(part, None)")],
        blocks=(2, 2),
        setup=[uneven, out_on_root],
    ),
    Call(
        "gatherv, no out or counts",
        "out = comm.gatherv(part)",
        on_root(parts.joined_parts),
        rivals=[
            (
                "length[0] = len(part); comm.Gather(length, lengths); got = lengths.tolist()\n"
                "out = np.empty(sum(got), x.dtype); comm.Gatherv(part, [out, got])",
                "length[0] = len(part); comm.Gather(length, None); out = comm.Gatherv(part, None)",
            ),
            ("out = np.concatenate(comm.gather(part))", "out = comm.gather(part)"),
        ],
        blocks=(2, 2),
        setup=[uneven, _lengths],
    ),
    Call(
        "scatter",
        "comm.scatter(x, out)",
        parts.block_of_root,
        rivals=["comm.Scatter(x, out)"],
        blocks=(2, 1),
        setup=[x_on_root],
    ),
    Call(
        "scatter, no out",
        "out = comm.scatter(x)",
        parts.block_of_root,
        rivals=["out = np.empty(n, np.float32); comm.Scatter(x, out)"],
        blocks=(2, 1),
        setup=[x_on_root],
    ),
    Call(
        "scatterv",
        "comm.scatterv(x, counts, out_part)",
        parts.part_of_root,
        rivals=[("comm.Scatterv([x, counts], out_part)", "comm.Scatterv(None, out_part)")],
        blocks=(2, 2),
        setup=[uneven, x_on_root],
        result="out_part",
    ),
    Call(
        "scatterv, no out",
        ("out = comm.scatterv(x, counts)", "out = comm.scatterv(None)"),
        parts.part_of_root,
        rivals=[
            (
                "lengths[:] = counts; comm.Scatter(lengths, length)\n"
                "out = np.empty(counts[0], np.float32); comm.Scatterv([x, counts], out)",
                "comm.Scatter(None, length)\n"
                "out = np.empty(length[0], np.float32); comm.Scatterv(None, out)",
            ),
            ("out = comm.scatter([x[: counts[0]], x[counts[0] :]])", "out = comm.scatter(None)"),
        ],
        blocks=(2, 2),
        setup=[uneven, _lengths],
    ),
    Call("scan", "comm.scan(x, out)", parts.prefix, rivals=["comm.Scan(x, out)"]),
    Call(
        "barrier",
        "comm.barrier()",
        parts.held_back,
        rivals=["comm.Barrier()"],
        setup=[parts.clocks],
        length=RANKS,
        trial=parts.BARRIER_TRIAL,
    ),
    Call(
        "allreduce, no out",
        "out = comm.allreduce(x)",
        parts.total,
        rivals=["out = np.empty_like(x); comm.Allreduce(x, out)"],
    ),
    Call(
        "allgatherv, no out or counts",
        "out = comm.allgatherv(part)",
        parts.joined_parts,
        rivals=[
            "length[0] = len(part); comm.Allgather(length, lengths); got = lengths.tolist()\n"
            "out = np.empty(sum(got), x.dtype); comm.Allgatherv(part, [out, got])",
            "out = np.concatenate(comm.allgather(part))",
        ],
        blocks=(2, 2),
        setup=[uneven, _lengths],
    ),
    Call(
        "allreduce of a Python float",
        "out = comm.allreduce(value)",
        lambda v: float(parts.total(v)[0]),
        rivals=[
            "out = comm.allreduce(value)",
            "mine[0] = value; comm.Allreduce(mine, summed); out = summed[0]",
        ],
        setup=[_scalar],
        length=1,
    ),
    Call(
        "allreduce, mean",
        'comm.allreduce(x, out, op="mean")',
        lambda v: parts.total(v) / RANKS,
        rivals=["comm.Allreduce(x, out); out /= 2", "comm.Allreduce(x, out); out *= 0.5"],
    ),
    Call(
        "allreduce, strided",
        "comm.allreduce(strided, out)",
        lambda v: parts.total(v)[::2],
        rivals=[
            "comm.Allreduce(np.ascontiguousarray(strided), out)",
            "out[:] = strided; comm.Allreduce(MPI.IN_PLACE, out)",
        ],
        blocks=(2, 1),
        setup=[_strided],
    ),
    Call(
        "sendrecv",
        "comm.sendrecv(x, peer, out, peer)",
        parts.peers,
        rivals=["comm.Sendrecv(x, peer, 0, out, peer)"],
    ),
    Call(
        "sendrecv, strided",
        "comm.sendrecv(strided, peer, out, peer)",
        lambda v: parts.peers(v)[::2],
        rivals=[
            "comm.Sendrecv([x, 1, vector], peer, 0, out, peer)",
            "packed[:] = strided; comm.Sendrecv(packed, peer, 0, out, peer)",
        ],
        blocks=(2, 1),
        setup=[_strided],
    ),
    Call(
        "ping-pong",
        ("comm.send(x, 1); comm.recv(out, 1)", "comm.recv(out, 0); comm.send(out, 0)"),
        parts.roots,
        rivals=[("comm.Send(x, 1); comm.Recv(out, 1)", "comm.Recv(out, 0); comm.Send(out, 0)")],
    ),
    _with_objects("bcast", "out = {0}.bcast(value)", parts.roots_value),
    _with_objects(
        "bcast of a small dict",
        "out = {0}.bcast(value)",
        lambda v: parts.settings_of(v.inputs[0]),
        setup=[parts.settings, _pkl5],
        length=2,
    ),
    _with_objects("allgather", "out = {0}.allgather(value)", parts.all_values),
    _with_objects("gather", "out = {0}.gather(value)", on_root(parts.all_values)),
    _with_objects("scatter", "out = {0}.scatter(values)", parts.value_from_root, blocks=(2, 1)),
    _with_objects(
        "allreduce",
        "out = {0}.allreduce(value)",
        parts.total_value,
        rivals=["out = comm.allreduce(value)", "a, b = pkl5.allgather(value); out = a + b"],
    ),
    _with_objects(
        "send and recv, round trip",
        (
            "{0}.send(value, 1); out = {0}.recv(source=1)",
            "out = {0}.recv(source=0); {0}.send(out, 0)",
        ),
        parts.roots_value,
    ),
]
