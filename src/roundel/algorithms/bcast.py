"""Broadcast. Costs are for p ranks and n bytes."""

from __future__ import annotations

from ..schedule import Builder, Setting
from . import allgather
from .cost import Cost, Stage, levels
from .parts import trees
from .parts.patterns import RADIX, SEGMENTS, everyone, neighbours, skips
from .parts.placement import HostGroups, shape
from .registry import builtin, cost_of


@builtin("bcast", cost=lambda setting: trees.publish_cost(setting.size, setting.size))
def direct(s: Builder) -> None:
    """The root publishes to every other rank.

    One round, in which the root sends (p - 1) n bytes, or on one machine writes n.
    """
    trees.spread(s, trees.flat(s, s.root), s.output[0])


@builtin("bcast", cost=lambda setting: trees.spread_cost(setting.size, 2))
def binomial(s: Builder) -> None:
    """Double the number of ranks that have the data in each round.

    ceil(log2 p) messages of n bytes from the root.
    """
    trees.spread(s, trees.knomial(s, 2, s.root), s.output[0])


@builtin("bcast", cost=lambda setting: trees.publish_cost(setting.size, RADIX))
def knomial(s: Builder) -> None:
    """Publish down a 4-nomial tree.

    ceil(log4 p) rounds, each with three messages of n bytes from the root.
    """
    trees.spread(s, trees.knomial(s, RADIX, s.root), s.output[0])


@builtin(
    "bcast",
    cost=lambda setting: neighbours(setting, trees.pipeline_cost(setting.size, SEGMENTS, 1)),
)
def pipeline(s: Builder) -> None:
    """Stream 16 segments around the ring from the root.

    p - 1 rounds, and each rank sends n bytes.
    """
    for segment in s.output[0].split(SEGMENTS):
        if s.rank != s.root:
            s.recv(segment, (s.rank - 1) % s.size)
        if (s.rank + 1) % s.size != s.root:
            s.send(segment, (s.rank + 1) % s.size)


@builtin("bcast", cost=lambda setting: trees.pipeline_cost(setting.size, SEGMENTS, 2))
def pipelined_tree(s: Builder) -> None:
    """Stream 16 segments down a binary tree.

    ceil(log2 p) rounds, and no rank sends more than 2 n bytes.
    """
    node = trees.binary(s, s.root)
    for segment in s.output[0].split(SEGMENTS):
        trees.spread(s, node, segment)


def _scatter_cost(size: int, radix: int, gather: Stage, rounds: int) -> Cost:
    """A scatter of one part for each rank, and an allgather without the root, in `rounds` in all.

    The two overlap, because the ranks near the root start the allgather early.
    """
    scatter = trees.collect_cost(size, radix)
    gather = gather._replace(rounds=rounds - scatter.rounds, copied=0, busy=(size - 1) / size)
    return scatter.times(1 / size), gather.times(1 / size)


def _scatter_allgather_cost(setting: Setting) -> Cost:
    gather = allgather.doubling_cost(setting)
    return _scatter_cost(setting.size, 2, gather, 2 * levels(setting.size) - 1)


def _scatter_ring_cost(setting: Setting) -> Cost:
    return _scatter_cost(setting.size, 2, allgather.ring_cost(setting), setting.size - 1)


@builtin(
    "bcast",
    cost=lambda setting: _scatter_cost(
        setting.size, setting.size, everyone(setting)._replace(writes=1), 2
    ),
)
def direct_scatter(s: Builder) -> None:
    """The root sends each rank one part, and each rank sends its part to all the others.

    Two rounds, in which the root sends 2 n (p - 1) / p bytes.
    """
    parts = s.output[0].split(s.size)
    trees.deal(s, trees.flat(s, s.root), parts[s.rank], parts)
    allgather.allgather_lanes(s, parts, full=s.root)


@builtin("bcast", cost=_scatter_allgather_cost)
def scatter_allgather(s: Builder) -> None:
    """Scatter parts down a binomial tree, and gather them with the circulant allgather.

    After Barnett and others (1994). 2 ceil(log2 p) - 1 rounds and 2 n (p - 1) / p bytes.
    """
    parts = s.output[0].split(s.size)
    trees.deal(s, trees.knomial(s, 2, s.root), parts[s.rank], parts)
    allgather.grow(s, parts, skips(s.size), full=s.root)


@builtin("bcast", cost=_scatter_ring_cost)
def scatter_ring(s: Builder) -> None:
    """Scatter parts down a binomial tree, and pass them around the ring.

    From Barnett and others (1994). p - 1 rounds and 2 n (p - 1) / p bytes.
    """
    parts = s.output[0].split(s.size)
    trees.deal(s, trees.knomial(s, 2, s.root), parts[s.rank], parts)
    allgather.pass_around(s, parts, full=s.root)


def _two_level_cost(setting: Setting) -> Cost:
    groups = shape(setting)
    across = groups.across((trees.spread_cost(groups.groups, 2),))
    return *across, *groups.inside(trees.publish_cost(groups.largest, RADIX))


@builtin("bcast", cost=_two_level_cost)
def two_level(s: Builder) -> None:
    """Send down a binomial tree of the machines, and down a 4-nomial tree on each.

    For small data. It enters each machine once, in ceil(log2 h) rounds among h machines.
    """
    groups = HostGroups(s, first=s.root)
    if groups.inside.rank == 0:
        binomial(s.among(groups.lane(), s.output, s.output))
    trees.spread(groups.inside, trees.knomial(groups.inside, RADIX), s.output[0])


def _lanes_cost(setting: Setting) -> Cost:
    groups = shape(setting)
    part = 1 / groups.smallest
    scatter = trees.collect_cost(groups.smallest, setting.size).times(part)
    share = groups.with_lanes(part)
    return (
        *groups.inside(scatter._replace(busy=1 / setting.size)),
        *groups.across(cost_of(scatter_allgather, Setting(groups.groups)), part, groups.smallest),
        share._replace(busy=share.busy * (1 - 1 / setting.size)),
    )


@builtin("bcast", cost=_lanes_cost)
def two_level_lanes(s: Builder) -> None:
    """Scatter on the root's machine, run `scatter_allgather` in every lane, and share on each.

    For large data. The root's machine sends 2 n (h - 1) / h bytes to the rest of h machines.
    """
    groups = HostGroups(s, first=s.root)
    inside, parts = groups.inside, s.output[0].split(groups.lanes)
    at_home = s.root in groups.mine
    if inside.rank < groups.lanes:
        part = parts[inside.rank]
        if at_home:
            holders = s.among(groups.mine[: groups.lanes])
            trees.deal(holders, trees.flat(holders), part, parts)
        scatter_allgather(s.among(groups.lane(), [part], [part]))
    allgather.allgather_lanes(inside, parts, full=0 if at_home else None)
