"""Trees over the ranks, and the four things that travel along them.

Every subtree is a run of consecutive ranks, whatever the root. So blocks need no rotation, and a
reduction keeps its operands in rank order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...schedule import Builder, Data
from ..cost import Stage
from .patterns import powers, take_all


class Node(NamedTuple):
    """One rank's place in a tree."""

    parent: int | None
    children: dict[int, range]
    """The ranks under each child. Each run borders on this rank or on a run before it."""
    ranks: range
    """This rank and those under it."""


def knomial(s: Builder, radix: int, root: int = 0) -> Node:
    """Runs of `radix` ranks, then runs of those runs, each led by the root or by its first rank."""
    children: dict[int, range] = {}
    mine = range(s.rank, s.rank + 1)
    for width in powers(s.size, radix):
        start = s.rank - s.rank % (width * radix)
        run = range(start, min(start + width * radix, s.size))
        leader = root if root in run else start
        if leader != s.rank:
            return Node(leader, children, mine)
        below = range(mine.start - width, start - 1, -width)
        for child in (*below, *range(mine.stop, run.stop, width)):
            children[child] = range(child, min(child + width, s.size))
        mine = run
    return Node(None, children, mine)


def flat(s: Builder, root: int = 0) -> Node:
    """Every other rank is a child of the root."""
    return knomial(s, max(s.size, 2), root)


def binary(s: Builder, root: int = 0) -> Node:
    """A search tree: the ranks below a rank are under one child, and those above under another."""
    parent, rank, ranks = None, root, range(s.size)
    while True:
        sides = range(ranks.start, rank), range(rank + 1, ranks.stop)
        children = {side[len(side) // 2]: side for side in sides if side}
        if rank == s.rank:
            return Node(parent, children, ranks)
        parent, (rank, ranks) = rank, next(item for item in children.items() if s.rank in item[1])


def line(s: Builder, root: int = 0) -> Node:
    """A chain that leads away from the root on each side of it."""
    ranks = range(s.rank if s.rank > root else 0, s.rank + 1 if s.rank < root else s.size)
    sides = {s.rank - 1: range(ranks.start, s.rank), s.rank + 1: range(s.rank + 1, ranks.stop)}
    parent = None if s.rank == root else s.rank + (1 if s.rank < root else -1)
    return Node(parent, {child: side for child, side in sides.items() if side}, ranks)


def spread(s: Builder, node: Node, data: Data) -> None:
    """Pass the root's `data` down to every rank, the largest subtree first."""
    if node.parent is not None:
        s.recv(data, node.parent)
    s.publish(data, reversed(node.children))


def combine(s: Builder, node: Node, own: Data, into: Data | None = None) -> Data:
    """Reduce every rank's `own` on the way up, and give the result for this subtree."""
    result = take_all(s, node.children, own, into)
    if node.parent is not None:
        s.send(result, node.parent)
    return result


def collect(s: Builder, node: Node, own: Data, blocks: Sequence[Data]) -> None:
    """Bring each rank's `own` up into the root's `blocks`, but for the root's own."""
    for child, ranks in node.children.items():
        s.recv(blocks[ranks.start : ranks.stop], child)
    if node.parent is not None:
        s.send(_subtree(s, node, own, blocks), node.parent)


def deal(s: Builder, node: Node, own: Data, blocks: Sequence[Data]) -> None:
    """Hand the root's `blocks` down into each rank's `own`, but for the root's own."""
    if node.parent is not None:
        s.recv(_subtree(s, node, own, blocks), node.parent)
    for child, ranks in reversed(node.children.items()):
        s.send(blocks[ranks.start : ranks.stop], child)


def _subtree(s: Builder, node: Node, own: Data, blocks: Sequence[Data]) -> list[Data]:
    return [blocks[node.ranks.start : s.rank], own, blocks[s.rank + 1 : node.ranks.stop]]


def spread_cost(size: int, radix: int) -> Stage:
    """The cost of `spread` on a k-nomial tree."""
    widths = powers(size, radix)
    children = sum(min(radix, -(-size // width)) - 1 for width in widths)
    # A rank's depth is the number of its digits that aren't 0, and 11...1 is the first with most.
    depth = sum(sum(widths[: count + 1]) < size for count in range(len(widths)))
    return Stage(depth, children, children, busy=(size - 1) / size / max(children, 1))


def publish_cost(size: int, radix: int) -> Stage:
    """`spread_cost`, where a rank's children all get the same data."""
    stage = spread_cost(size, radix)
    return stage._replace(writes=stage.rounds)


def combine_cost(size: int, radix: int) -> Stage:
    """The cost of `combine` on a k-nomial tree."""
    stage = spread_cost(size, radix)
    return stage._replace(reduced=stage.moved)


def collect_cost(size: int, radix: int) -> Stage:
    """The cost of `collect` or `deal` on a k-nomial tree."""
    # A block makes one hop for each digit of its rank that isn't 0.
    hops = sum(
        size - size // (width * radix) * width - min(size % (width * radix), width)
        for width in powers(size, radix)
    )
    return spread_cost(size, radix)._replace(moved=size - 1, busy=hops / size / max(size - 1, 1))


def rooted_cost(size: int, radix: int) -> Stage:
    """`collect_cost`, where the root also copies its own block."""
    return collect_cost(size, radix)._replace(copied=1)


def pipeline_cost(size: int, segments: int, children: int, *, reduces: bool = False) -> Stage:
    """The cost of a block that travels in segments along `line` (one child) or `binary` (two)."""
    depth = size - 1 if children == 1 else len(powers(size))
    children = min(children, max(size - 2, 1))
    busy = (size - 1) / size / children
    messages, reduced = children * segments, children * reduces
    return Stage(depth, messages, children, reduced, busy=busy, segments=segments)
