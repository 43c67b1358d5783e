"""Algorithms between two groups. Costs are for groups of p and q ranks, and blocks of n bytes.

Several collectives have an algorithm called `direct` or `binomial`, so the functions here bear
their collective's name too, and `_between` leaves that out.
"""

from __future__ import annotations

from collections.abc import Callable

from ..schedule import Builder, Data, Setting
from . import allgather, barrier
from .collectives import named
from .cost import Cost, Stage
from .definition import Algorithm
from .parts import trees
from .parts.patterns import everyone, left_to_right
from .registry import builtin

Write = Callable[[Builder], None]


def _between(
    *collectives: str, cost: Callable[[int, int], Stage | Cost]
) -> Callable[[Write], Algorithm]:
    """Enter an algorithm. `cost` takes the sizes of the larger group and of the smaller one, or
    for a rooted collective of the group without the root and of both."""

    def priced(setting: Setting) -> Stage | Cost:
        far = len(setting.partners(setting.root))
        if named(collectives[0]).rooted:
            return cost(far, setting.size)
        return cost(max(far, setting.size - far), min(far, setting.size - far))

    def enter(write: Write) -> Algorithm:
        write.__name__ = write.__name__.removeprefix(f"{collectives[0]}_")
        return builtin(*collectives, cost=priced, inter=True)(write)

    return enter


def _remote(s: Builder) -> range:
    return range(s.remote(0), s.remote(s.remote_size))


def _staggered(s: Builder) -> list[int]:
    """The other group's ranks by their numbers there, from a start that differs by rank."""
    return [(s.rank + turn) % s.remote_size for turn in range(s.remote_size)]


def _all_pairs(larger: int, smaller: int, reduces: bool = False) -> Stage:
    busy = 2 * smaller / (larger + smaller)
    return Stage(1, larger, larger, (larger - 1) * reduces, busy=busy)


def _swap_leaders(s: Builder, ours: Data, theirs: Data) -> None:
    if s.rank == 0:
        s.send(ours, s.remote(0))
        s.recv(theirs, s.remote(0))


def _leaders_cost(up: Stage, blocks: int, size: int, down: Stage) -> Cost:
    """Up a group's tree, across between the leaders, and down a tree."""
    return up, Stage(1, 1, blocks, busy=2 / size), down


@_between("alltoall", "alltoallv", cost=_all_pairs)
def alltoall_linear(s: Builder) -> None:
    """Post every send and every receive at once.

    One round of q messages, and q n bytes.
    """
    for peer in _staggered(s):
        s.send(s.input[peer], s.remote(peer))
    for peer in _staggered(s):
        s.recv(s.output[peer], s.remote(peer))


@_between("alltoall", "alltoallv", cost=lambda p, q: _all_pairs(p, q)._replace(rounds=p))
def alltoall_pairwise(s: Builder) -> None:
    """Send to the rank i ahead in the other group, and receive from the one i behind, if any.

    max(p, q) rounds and q n bytes.
    """
    turns = max(s.size, s.remote_size)
    for turn in range(turns):
        target, source = (s.rank + turn) % turns, (s.rank - turn) % turns
        if target < s.remote_size:
            s.send(s.input[target], s.remote(target))
        if source < s.remote_size:
            s.recv(s.output[source], s.remote(source))
        s.fence()


@_between("allgather", "allgatherv", cost=_all_pairs)
def allgather_direct(s: Builder) -> None:
    """Send the block to every rank of the other group.

    One round of q messages, and q n bytes.
    """
    for peer in _staggered(s):
        s.send(s.input[0], s.remote(peer))
    for peer in _staggered(s):
        s.recv(s.output[peer], s.remote(peer))


@_between(
    "allgather",
    cost=lambda p, q: _leaders_cost(
        trees.collect_cost(p, 2), p, p + q, trees.spread_cost(p, 2).times(q)
    ),
)
def allgather_leaders(s: Builder) -> None:
    """Gather at each group's first rank, swap between those two, and broadcast.

    log2 p + 1 + log2 q rounds, and one message each way between the groups.
    """
    node, blocks = trees.knomial(s, 2), s.scratch(s.input[0], s.size)
    trees.collect(s, node, s.input[0], blocks)
    _swap_leaders(s, [s.input[0], blocks[1:]], s.output)
    trees.spread(s, node, s.output)


@_between("reduce_scatter", cost=lambda p, q: _all_pairs(p, q, reduces=True))
def reduce_scatter_direct(s: Builder) -> None:
    """Send each block to its owner, which reduces them from left to right.

    One round of q messages, and q n bytes.
    """
    for peer in _staggered(s):
        s.send(s.input[peer], s.remote(peer))
    left_to_right(s, _remote(s), s.output[0])


@_between(
    "reduce_scatter",
    cost=lambda p, q: (trees.combine_cost(p, 2).times(q), Stage(1, p, p, busy=1 / p)),
)
def reduce_scatter_binomial(s: Builder) -> None:
    """Reduce all the blocks up a binomial tree, whose root sends each to its owner.

    log2 p + 1 rounds, and each block crosses between the groups once.
    """
    node = trees.knomial(s, 2)
    blocks = s.scratch(s.input) if node.children else s.input
    trees.combine(s, node, s.input, blocks)
    if s.rank == 0:
        for block, peer in zip(blocks, _remote(s), strict=True):
            s.send(block, peer)
    s.recv(s.output[0], s.remote(0))


@_between("allreduce", cost=lambda p, q: _all_pairs(p, q, reduces=True))
def allreduce_direct(s: Builder) -> None:
    """Send the vector to every rank of the other group, which reduces from left to right.

    One round of q messages, and q n bytes.
    """
    for peer in _staggered(s):
        s.send(s.input[0], s.remote(peer))
    left_to_right(s, _remote(s), s.output[0])


@_between(
    "allreduce",
    cost=lambda p, q: (
        _all_pairs(p, q, reduces=True).times(1 / q)._replace(busy=q / p),
        everyone(Setting(p)).times(1 / p)._replace(busy=(1 - 2 / (p + q)) * p / max(p - 1, 1)),
    ),
)
def allreduce_direct_scatter(s: Builder) -> None:
    """Each rank reduces one part of the other group's vectors, and shares it in its own group.

    Two rounds, and under 2 n bytes from each rank.
    """
    ours, theirs = s.output[0].split(s.size), s.input[0].split(s.remote_size)
    for peer in _staggered(s):
        s.send(theirs[peer], s.remote(peer))
    left_to_right(s, _remote(s), ours[s.rank])
    allgather.allgather_lanes(s, ours)


@_between(
    "allreduce",
    cost=lambda p, q: _leaders_cost(trees.combine_cost(p, 2), 1, p + q, trees.spread_cost(q, 2)),
)
def allreduce_leaders(s: Builder) -> None:
    """Reduce at each group's first rank, swap between those two, and broadcast.

    log2 p + 1 + log2 q rounds, and one message each way between the groups.
    """
    node = trees.knomial(s, 2)
    _swap_leaders(s, trees.combine(s, node, s.input[0]), s.output[0])
    trees.spread(s, node, s.output[0])


@_between("barrier", cost=lambda p, q: _all_pairs(p, q).times(0))
def barrier_direct(s: Builder) -> None:
    """Tell every rank of the other group, and hear from each.

    One round of q messages.
    """
    for peer in _staggered(s):
        s.send([], s.remote(peer))
    for peer in _staggered(s):
        s.recv([], s.remote(peer))


@_between(
    "barrier",
    cost=lambda p, q: _leaders_cost(barrier.tree_cost(p, 2), 0, p + q, barrier.tree_cost(q, 2)),
)
def barrier_leaders(s: Builder) -> None:
    """Report to each group's first rank, swap between those two, and release.

    log2 p + 1 + log2 q rounds, and one message each way between the groups.
    """
    node = trees.knomial(s, 2)
    barrier.arrive(s, node)
    _swap_leaders(s, [], [])
    barrier.release(s, node)


def _with_root(far: int, size: int) -> Stage:
    return Stage(1, far, far, busy=1 / size)


def _through_leader(tree: Stage, blocks: int, far: int, size: int) -> Cost:
    return Stage(1, 1, blocks, busy=1 / size), tree._replace(busy=tree.busy * far / size)


def _under_root(s: Builder) -> trees.Node:
    """A binomial tree over the group without the root, which hangs from the root."""
    if s.rank == s.root:
        return trees.Node(None, {s.remote(0): range(s.remote_size)}, range(0))
    node = trees.knomial(s, 2)
    return node._replace(parent=s.root) if node.parent is None else node


@_between("bcast", cost=_with_root)
def bcast_direct(s: Builder) -> None:
    """The root sends to every rank of the other group.

    One round, in which the root sends q n bytes.
    """
    if s.rank != s.root:
        s.recv(s.output[0], s.root)
        return
    for peer in _remote(s):
        s.send(s.output[0], peer)


@_between("bcast", cost=lambda q, size: _through_leader(trees.spread_cost(q, 2), 1, q, size))
def bcast_binomial(s: Builder) -> None:
    """The root sends to the other group's first rank, which sends down a binomial tree.

    1 + log2 q rounds, and one message between the groups.
    """
    trees.spread(s, _under_root(s), s.output[0])


@_between("reduce", cost=lambda q, size: _with_root(q, size)._replace(reduced=q - 1))
def reduce_direct(s: Builder) -> None:
    """The root reduces the other group's vectors from left to right.

    One round, in which the root takes q n bytes.
    """
    if s.rank == s.root:
        left_to_right(s, _remote(s), s.output[0])
    else:
        s.send(s.input[0], s.root)


@_between("reduce", cost=lambda q, size: _through_leader(trees.combine_cost(q, 2), 1, q, size))
def reduce_binomial(s: Builder) -> None:
    """Reduce up a binomial tree to the group's first rank, which sends to the root.

    log2 q + 1 rounds, and one message between the groups.
    """
    if s.rank == s.root:
        s.recv(s.output[0], s.remote(0))
    else:
        trees.combine(s, _under_root(s), s.input[0])


@_between("gather", "gatherv", cost=_with_root)
def gather_direct(s: Builder) -> None:
    """Every rank of the other group sends its block to the root.

    One round of q messages.
    """
    if s.rank != s.root:
        s.send(s.input[0], s.root)
        return
    for block, peer in zip(s.output, _remote(s), strict=True):
        s.recv(block, peer)


@_between("gather", cost=lambda q, size: _through_leader(trees.collect_cost(q, 2), q, q, size))
def gather_binomial(s: Builder) -> None:
    """Gather up a binomial tree to the group's first rank, which sends to the root.

    log2 q + 1 rounds, and one message between the groups.
    """
    trees.collect(s, _under_root(s), s.input, s.output)


@_between("scatter", "scatterv", cost=_with_root)
def scatter_direct(s: Builder) -> None:
    """The root sends every rank of the other group its block.

    One round of q messages.
    """
    if s.rank != s.root:
        s.recv(s.output[0], s.root)
        return
    for block, peer in zip(s.input, _remote(s), strict=True):
        s.send(block, peer)


@_between("scatter", cost=lambda q, size: _through_leader(trees.collect_cost(q, 2), q, q, size))
def scatter_binomial(s: Builder) -> None:
    """The root sends all the blocks to the other group's first rank, which scatters them.

    1 + log2 q rounds, and one message between the groups.
    """
    trees.deal(s, _under_root(s), s.output, s.input)
