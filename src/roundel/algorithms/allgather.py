"""Allgather and allgatherv. Costs are for p ranks and blocks of n bytes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from ..schedule import Builder, Data, Setting
from .cost import Cost, Stage, levels
from .parts import trees
from .parts.hypercube import Cube
from .parts.patterns import (
    RADIX,
    ahead,
    around,
    behind,
    everyone,
    neighbours,
    picked,
    powers,
    skips,
)
from .parts.placement import HostGroups, shape
from .parts.runs import joining, radices
from .registry import builtin

BOTH = "allgather", "allgatherv"


def pass_around(s: Builder, blocks: Sequence[Data], full: int | None = None) -> None:
    """Pass each rank's block around the ring. The rank `full` has them all, and gets none."""
    right, left = (s.rank + 1) % s.size, (s.rank - 1) % s.size
    for turn in range(s.size - 1):
        if right != full:
            s.send(blocks[s.rank - turn], right)
        if s.rank != full:
            s.recv(blocks[s.rank - turn - 1], left)


def grow(s: Builder, blocks: Sequence[Data], counts: list[int], full: int | None = None) -> None:
    """Hold each of `counts` blocks in turn, from our own on. The rank `full` gets none."""
    for have, want in pairwise(counts):
        if (s.rank - have) % s.size != full:
            s.send(around(blocks, s.rank, s.rank + want - have), (s.rank - have) % s.size)
        if s.rank != full:
            s.recv(around(blocks, s.rank + have, s.rank + want), (s.rank + have) % s.size)


def doubling_cost(setting: Setting, copied: float = 1) -> Stage:
    return Stage(levels(setting.size), levels(setting.size), setting.size - 1, copied=copied)


def ring_cost(setting: Setting) -> Stage:
    return neighbours(setting, everyone(setting, copied=1)._replace(rounds=setting.size - 1))


@builtin(*BOTH, cost=lambda setting: everyone(setting, copied=1)._replace(writes=1))
def direct(s: Builder) -> None:
    """Publish the block to every other rank.

    One round of p - 1 messages, and (p - 1) n bytes, which is the least possible.
    """
    s.publish(s.input[0], ahead(s))
    for peer in behind(s):
        s.recv(s.output[peer], peer)
    s.copy(s.input[0], s.output[s.rank])


@builtin(*BOTH, cost=ring_cost)
def ring(s: Builder) -> None:
    """Pass each block to the right, p - 1 times.

    p - 1 rounds and (p - 1) n bytes, between neighbours only.
    """
    s.copy(s.input[0], s.output[s.rank])
    pass_around(s, s.output)


@builtin(*BOTH, cost=doubling_cost, power_of_two=True)
def recursive_doubling(s: Builder) -> None:
    """In round k, exchange all that has come so far with `rank ^ 2^k`.

    Needs a power of two. log2 p rounds and (p - 1) n bytes.
    """
    cube = Cube(s)
    s.copy(s.input[0], s.output[s.rank])
    for peer, ours, theirs in reversed(cube.halvings(cube.bits[::-1])):
        s.send(s.output[ours], peer)
        s.recv(s.output[theirs], peer)


@builtin(*BOTH, cost=doubling_cost)
def bruck(s: Builder) -> None:
    """In round k, send all that has come so far to the rank 2^k behind.

    From Bruck, Ho, Kipnis, Upfal and Weathersby (1997), but blocks land in their places, so
    there is no rotation. ceil(log2 p) rounds and (p - 1) n bytes.
    """
    s.copy(s.input[0], s.output[s.rank])
    grow(s, s.output, [*powers(s.size), s.size])


@builtin(*BOTH, cost=doubling_cost)
def circulant(s: Builder) -> None:
    """Like `bruck`, at distances found by halving p, so no message holds over half of the blocks.

    From Träff (2024). ceil(log2 p) rounds and (p - 1) n bytes.
    """
    s.copy(s.input[0], s.output[s.rank])
    grow(s, s.output, skips(s.size))


def _multiplying_cost(setting: Setting) -> Cost:
    stages, held = [], float(setting.size)
    for radix in radices(setting.size):
        held /= radix
        stages.append(everyone(Setting(radix)).times(held)._replace(writes=1))
    return stages[-1]._replace(copied=1), *stages[-2::-1]


@builtin(*BOTH, cost=_multiplying_cost)
def recursive_multiplying(s: Builder) -> None:
    """In each of three rounds at most, publish all that has come so far to other runs of ranks.

    In a round a rank writes once, and up to 512 ranks reads from about 7 peers. (p - 1) n bytes.
    """
    s.copy(s.input[0], s.output[s.rank])
    for mine, sources, readers in joining(s):
        s.publish(s.output[mine.start : mine.stop], readers)
        for peer, run in sources.items():
            if peer != s.rank:
                s.recv(s.output[run.start : run.stop], peer)


def _neighbour_exchange_cost(setting: Setting) -> Cost:
    size = setting.size
    exchange = Stage(
        size // 2, size // 2, size - 1, copied=1, busy=1 - size % 2 * (size + 1) / size / (size - 1)
    )
    if size % 2 == 0:
        return (neighbours(setting, exchange),)
    last = Stage(1, 1, 1, busy=1 / size)
    return tuple(neighbours(setting, stage) for stage in (last, exchange, last.times(size - 1)))


@builtin(*BOTH, cost=_neighbour_exchange_cost)
def neighbour_exchange(s: Builder) -> None:
    """Exchange two blocks with the left and the right neighbour in turn.

    From Chen and others (2005). p / 2 rounds and (p - 1) n bytes. At an odd size
    the last rank leaves the work to the one before it, for two more rounds.
    """
    s.copy(s.input[0], s.output[s.rank])
    even = s.size - s.size % 2
    if s.rank == even:
        if even:
            s.send(s.output[even], even - 1)
            s.recv(s.output[:even], even - 1)
        return
    edges = [*range(even), s.size]
    helps = s.rank == even - 1 and even < s.size
    if helps:
        s.recv(s.output[even], even)

    def blocks(first: int, count: int) -> Data:
        return s.output[edges[first % even] : edges[first % even + count]]

    s.send(blocks(s.rank, 1), s.rank ^ 1)
    s.recv(blocks(s.rank ^ 1, 1), s.rank ^ 1)
    newest = own = s.rank & ~1
    for turn in range(1, even // 2):
        side = 1 if (s.rank + turn) % 2 == 0 else -1
        s.send(blocks(newest, 2), (s.rank + side) % even)
        newest = own + 2 * side * ((turn + 1) // 2)
        s.recv(blocks(newest, 2), (s.rank + side) % even)
    if helps:
        s.send(s.output[:even], even)


def _gather_bcast_cost(setting: Setting) -> Cost:
    size = setting.size
    return trees.rooted_cost(size, RADIX), trees.publish_cost(size, RADIX).times(size)


@builtin(*BOTH, cost=_gather_bcast_cost)
def gather_bcast(s: Builder) -> None:
    """Gather up a 4-nomial tree, and broadcast down it.

    2 ceil(log4 p) rounds, and only 2 (p - 1) messages among all the ranks.
    """
    node = trees.knomial(s, RADIX)
    trees.collect(s, node, s.input[0], s.output)
    if node.parent is None:
        s.copy(s.input[0], s.output[0])
    trees.spread(s, node, s.output)


def _two_level_cost(setting: Setting) -> Cost:
    groups = shape(setting)
    return (
        *groups.inside(trees.rooted_cost(groups.largest, RADIX)),
        *groups.across((doubling_cost(Setting(groups.groups), 0),), groups.largest),
        *groups.inside(trees.publish_cost(groups.largest, RADIX).times(setting.size)),
    )


@builtin(*BOTH, cost=_two_level_cost)
def two_level(s: Builder) -> None:
    """Gather on each machine, run `circulant` among the machines' first ranks, and broadcast.

    For small blocks. Each block enters a machine once, in ceil(log2 h) rounds among h machines.
    """
    groups = HostGroups(s)
    node = trees.knomial(groups.inside, RADIX)
    trees.collect(groups.inside, node, s.input[0], picked(s.output, groups.mine))
    if node.parent is None:
        s.copy(s.input[0], s.output[s.rank])
        blocks = [picked(s.output, group) for group in groups.all]
        grow(s.among(groups.lane()), blocks, skips(len(blocks)))
    trees.spread(groups.inside, node, s.output)


def _lanes_cost(setting: Setting) -> Cost:
    groups = shape(setting)
    served = -(-groups.largest // groups.smallest)
    return (
        *groups.inside(trees.spread_cost(served, setting.size)),
        *groups.across((doubling_cost(Setting(groups.groups), 0),), served, groups.smallest),
        groups.with_lanes(setting.size / groups.smallest)._replace(copied=1, writes=1),
    )


@builtin(*BOTH, cost=_lanes_cost)
def two_level_lanes(s: Builder) -> None:
    """Run `circulant` across the machines in every lane at once, then share on each machine.

    For large blocks. Each block enters a machine once, and all its ranks share the work.
    """
    groups = HostGroups(s)
    inside, lane = groups.inside, groups.inside.rank % groups.lanes
    blocks = [
        [[s.output[rank] for rank in served] for served in groups.served_by(other)]
        for other in range(groups.lanes)
    ]
    if inside.rank != lane:
        inside.send(s.input[0], lane)
    else:
        s.copy(s.input[0], s.output[s.rank])
        for rank in groups.mine[lane :: groups.lanes][1:]:
            s.recv(s.output[rank], rank)
        grow(s.among(groups.lane()), blocks[lane], skips(len(groups.all)))
    allgather_lanes(inside, blocks)


def allgather_lanes(inside: Builder, lanes: Sequence[Data], full: int | None = None) -> None:
    """A group's first ranks each send their lane's data to the rest, but for the rank `full`."""
    if inside.rank < len(lanes):
        inside.publish(lanes[inside.rank], [peer for peer in ahead(inside) if peer != full])
    if inside.rank != full:
        for peer in behind(inside):
            if peer < len(lanes):
                inside.recv(lanes[peer], peer)
