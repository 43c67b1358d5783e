"""Reduce. Costs are for p ranks and a vector of n bytes. All keep the order, at any root."""

from __future__ import annotations

from ..schedule import Builder, Setting
from . import reduce_scatter
from .cost import Cost
from .parts import trees
from .parts.hypercube import Cube, cube_cost, fold, halve, halving_cost
from .parts.patterns import RADIX, SEGMENTS, everyone, neighbours
from .registry import builtin


def _up(s: Builder, node: trees.Node, segments: int = 1) -> None:
    for own, into in zip(s.input[0].split(segments), s.output[0].split(segments), strict=True):
        result = trees.combine(s, node, own, into)
        if node.parent is None:
            s.copy(result, into)


@builtin("reduce", cost=lambda setting: trees.combine_cost(setting.size, setting.size))
def direct(s: Builder) -> None:
    """The root reduces every vector as it comes, outward from its own.

    One round, in which the root takes (p - 1) n bytes.
    """
    _up(s, trees.flat(s, s.root))


@builtin("reduce", cost=lambda setting: trees.combine_cost(setting.size, 2))
def binomial(s: Builder) -> None:
    """Reduce up a binomial tree.

    ceil(log2 p) messages of n bytes into the root.
    """
    _up(s, trees.knomial(s, 2, s.root))


@builtin("reduce", cost=lambda setting: trees.combine_cost(setting.size, RADIX))
def knomial(s: Builder) -> None:
    """Reduce up a 4-nomial tree.

    ceil(log4 p) rounds, each with three messages of n bytes into the root.
    """
    _up(s, trees.knomial(s, RADIX, s.root))


@builtin(
    "reduce",
    cost=lambda setting: neighbours(
        setting, trees.pipeline_cost(setting.size, SEGMENTS, 1, reduces=True)
    ),
)
def pipeline(s: Builder) -> None:
    """Stream 16 segments along a chain of neighbours, from each end towards the root.

    Up to p - 1 rounds, and each rank sends n bytes.
    """
    _up(s, trees.line(s, s.root), SEGMENTS)


@builtin(
    "reduce", cost=lambda setting: trees.pipeline_cost(setting.size, SEGMENTS, 2, reduces=True)
)
def pipelined_tree(s: Builder) -> None:
    """Stream 16 segments up a binary tree.

    ceil(log2 p) rounds, and no rank takes more than 2 n bytes.
    """
    _up(s, trees.binary(s, s.root), SEGMENTS)


def _direct_scatter_cost(setting: Setting) -> Cost:
    size = setting.size
    stages = everyone(setting, reduces=True), trees.collect_cost(size, size)
    return tuple(stage.times(1 / size) for stage in stages)


@builtin("reduce", cost=_direct_scatter_cost)
def direct_scatter(s: Builder) -> None:
    """Each rank reduces one part of every vector, and sends the result to the root.

    Two rounds, in which the root takes 2 n (p - 1) / p bytes.
    """
    parts = s.output[0].split(s.size)
    reduce_scatter.direct(s.among(range(s.size), s.input[0].split(s.size), [parts[s.rank]]))
    trees.collect(s, trees.flat(s, s.root), parts[s.rank], parts)


def _rabenseifner_cost(setting: Setting) -> Cost:
    size = setting.size
    corners = 1 << size.bit_length() - 1
    gather = trees.collect_cost(corners, 2).times(1 / corners)
    return cube_cost(size, 1, halving_cost(size, 1), gather)


@builtin("reduce", cost=_rabenseifner_cost)
def rabenseifner(s: Builder) -> None:
    """Reduce by recursive halving, nearest rank first, and gather up a binomial tree.

    From Rabenseifner (2004). 2 log2 p rounds, and 2 n (p - 1) / p bytes into the root. Away from
    a power of two, neighbours pair up first, for one more round.
    """
    cube = Cube(s)
    (vector,) = fold(s, cube, s.input)
    home = cube.corner_of(s.root)
    if s.rank != cube.leader:
        if s.rank == s.root:
            s.recv(s.output, cube.leader)
        return
    parts, rounds = s.output[0].split(cube.corners), cube.halvings(cube.bits)
    halve(s, rounds, vector.split(cube.corners), parts[cube.mirror(cube.corner)])
    for bit, (peer, ours, theirs) in zip(cube.bits[::-1], rounds[::-1], strict=True):
        if (cube.corner ^ home) & bit:
            s.send(parts[ours], peer)
            return
        s.recv(parts[theirs], peer)
    if s.rank != s.root:
        s.send(s.output, s.root)
