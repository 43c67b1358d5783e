"""Transposes, shuffles, halos and pending messages, each beside the usual ways in mpi4py."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from . import parts
from .call import IN_PLACE, RANKS, Call, Names


def _subarray(v: Names, shape: Any, cuts: Any) -> Any:
    starts, stops, _ = zip(*map(slice.indices, cuts, shape), strict=True)
    made = v.MPI.DOUBLE.Create_subarray(shape, np.subtract(stops, starts).tolist(), starts).Commit()
    v.to_free.append(made)
    return made


def _cut(axes: int, axis: int, start: int | None, stop: int | None) -> tuple[slice, ...]:
    return tuple(slice(start, stop) if each == axis else slice(None) for each in range(axes))


def transpose(side: int, split: int, concat: int) -> Call:
    """The cube is cut along `concat` before, and along `split` after."""
    half = side // RANKS
    before, after, tile = (
        tuple(half if axis in halved else side for axis in range(3))
        for halved in ([concat], [split], [split, concat])
    )

    def setup(v: Names) -> None:
        v.slab, v.turned = v.x.reshape(before), v.out.reshape(after)
        v.cuts, v.joins = (
            [_cut(3, axis, start, start + half) for start in (0, half)] for axis in (split, concat)
        )
        v.sent = np.empty((RANKS, *tile)) if split else v.x.reshape(RANKS, *tile)
        v.got = np.empty((RANKS, *tile)) if concat else v.out.reshape(RANKS, *tile)
        if v.MPI:
            once = [1] * RANKS, [0] * RANKS
            v.source = [v.slab, once, [_subarray(v, before, cuts) for cuts in v.cuts]]
            v.target = [v.turned, once, [_subarray(v, after, cuts) for cuts in v.joins]]

    def expected(v: Names) -> Any:
        tiles = [np.split(x.reshape(before), RANKS, split)[v.rank] for x in v.inputs]
        return np.concatenate(tiles, concat).reshape(-1)

    with_copies = [
        *["for r in 0, 1: sent[r] = slab[cuts[r]]"] * bool(split),
        "comm.Alltoall(sent, got)",
        *["for r in 0, 1: turned[joins[r]] = got[r]"] * bool(concat),
    ]
    return Call(
        f"transpose of {side}³, axis {split} to {concat}",
        f"comm.alltoall(slab, turned, split_axis={split}, concat_axis={concat})",
        expected,
        rivals=["comm.Alltoallw(source, target)", "\n".join(with_copies)],
        setup=[setup],
        length=math.prod(before),
        dtype="float64",
        rewrites=True,
        yardstick=Call(
            "a contiguous alltoall",
            "comm.alltoall(x, out)",
            lambda v: np.concatenate([np.split(x, RANKS)[v.rank] for x in v.inputs]),
        ),
    )


_SORTED_EXCHANGE = """\
order = np.argsort({}, kind="stable")
counts = np.bincount(dest, minlength=2); comm.Alltoall(counts, recv_counts)
out = [np.empty(recv_counts.sum(), column.dtype) for column in (keys, x)]
for column, result in zip((keys, x), out):
    comm.Alltoallv([column.take(order), counts], [result, recv_counts])"""


def _shuffle(rows: int) -> Call:
    """Each rank has so many int64 keys and float64 values, with random destinations."""

    def derive(v: Names) -> None:
        v.keys[:] = v.x
        np.bitwise_and(v.keys, 1, out=v.dest)

    def setup(v: Names) -> None:
        v.keys, v.dest, v.recv_counts = (np.empty(n, np.int64) for n in (rows, rows, RANKS))
        v.derive.append(derive)

    def expected(v: Names) -> Any:
        mine = np.concatenate([x[x.astype(np.int64) & 1 == v.rank] for x in v.inputs])
        return [mine.astype(np.int64), mine]

    return Call(
        f"shuffle of {rows:,} rows",
        "out = comm.shuffle(dest, keys, x)",
        expected,
        # NumPy sorts short integers by counting.
        rivals=[_SORTED_EXCHANGE.format(dest) for dest in ("dest", "dest.astype(np.uint8)")],
        setup=[setup],
        result="list(out)",
        length=rows,
        dtype="float64",
    )


def _halo(side: int, axes: int, split: int = 0) -> Call:
    """A periodic square or cube, cut in two along `split`, with one layer of ghost cells."""
    ranks = [RANKS if axis == split else 1 for axis in range(axes)]
    shape = tuple(side // count + 2 for count in ranks)
    inside = (slice(1, -1),) * axes

    def setup(v: Names) -> None:
        v.u = v.x.reshape(shape)
        if not v.MPI:
            v.grid = v.comm.grid(ranks, periodic=True)
            return
        v.cart = v.comm.Create_cart(ranks, [True] * axes)
        v.to_free.append(v.cart)
        v.moves = []
        for axis in range(axes):
            for step, edge, ghost in (-1, (1, 2), (-1, None)), (1, (-2, -1), (0, 1)):
                types = (_subarray(v, shape, _cut(axes, axis, *ends)) for ends in (edge, ghost))
                v.moves.append((*([v.u, 1, each] for each in types), *v.cart.Shift(axis, step)))

    def expected(v: Names) -> Any:
        whole = np.concatenate([x.reshape(shape)[inside] for x in v.inputs], split)
        start = v.rank * (side // RANKS)
        return np.pad(whole, 1, "wrap")[_cut(axes, split, start, start + shape[split])]

    return Call(
        f"halo of {side}{'²³'[axes - 2]}" + f", cut along axis {split}" * bool(split),
        "grid.halo(u)",
        expected,
        rivals=[
            "for edge, ghost, source, dest in moves:\n"
            "    cart.Sendrecv(edge, dest, 0, ghost, source)"
        ],
        setup=[setup],
        result="u",
        length=math.prod(shape),
        trial=IN_PLACE,
        dtype="float64",
    )


def _persistent_pair(v: Names) -> None:
    if v.MPI:
        v.pair = [v.comm.Recv_init(v.out, v.peer), v.comm.Send_init(v.x, v.peer)]
        v.to_free += v.pair
    else:
        v.pair = v.comm.persistent.sendrecv(v.x, v.peer, v.out, v.peer)


def _status(v: Names) -> None:
    v.status = v.MPI and v.MPI.Status()


_PROBE_AND_RECV = (
    "comm.Probe(peer, 0, status); out = np.empty(status.Get_count() // 4, np.float32)\n"
    "comm.Recv(out, peer)"
)
_MESSAGES = [
    Call(
        "non-blocking recv and send",
        "a, b = comm.nonblocking.recv(out, peer), comm.nonblocking.send(x, peer)\n"
        "a.wait(); b.wait()",
        parts.peers,
        rivals=["a, b = comm.Irecv(out, peer), comm.Isend(x, peer)\na.Wait(); b.Wait()"],
    ),
    Call(
        "persistent sendrecv",
        "pair.start().wait()",
        parts.peers,
        rivals=[
            "MPI.Prequest.Startall(pair); MPI.Request.Waitall(pair)",
            "a, b = pair; a.Start(); b.Start(); a.Wait(); b.Wait()",
        ],
        setup=[_persistent_pair],
    ),
    Call(
        "ping-pong with no out",
        (
            "comm.send(x, 1); out = comm.recv(source=1)",
            "out = comm.recv(source=0); comm.send(out, 0)",
        ),
        parts.roots,
        rivals=[(f"comm.Send(x, 1); {_PROBE_AND_RECV}", f"{_PROBE_AND_RECV}; comm.Send(out, 0)")],
        setup=[_status],
    ),
]

CALLS = [
    *(transpose(side, 1, 0) for side in (32, 64, 128)),
    *(transpose(128, split, concat) for split, concat in ((0, 1), (2, 1), (1, 2))),
    *map(_shuffle, (1000, 1_000_000)),
    *(_halo(side, 2) for side in (64, 256, 1024)),
    _halo(1024, 2, split=1),
    *(_halo(side, 3) for side in (32, 64, 128)),
    _halo(128, 3, split=2),
    *(
        replace(call, name=f"{call.name}, {size}", length=length, rewrites=length > 2)
        for call in _MESSAGES
        for size, length in (("8 B", 2), ("32 KiB", 8192))
    ),
]
