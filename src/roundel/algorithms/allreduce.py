"""Allreduce. Costs are for p ranks and a vector of n bytes.

Either one rank computes each part of the result, or all bracket it alike, so the bits agree.
"""

from __future__ import annotations

from collections.abc import Callable

from ..schedule import Block, Builder, Setting
from . import allgather, reduce_scatter
from .cost import Cost, Stage
from .definition import Algorithm
from .parts import trees
from .parts.hypercube import Cube, cube_cost, fold, halve, halving_cost
from .parts.patterns import RADIX, ahead, everyone, left_to_right, take
from .parts.placement import HostGroups, shape
from .parts.runs import joining, radices
from .registry import builtin, cost_of

RING_SEGMENTS = 4


@builtin("allreduce", cost=lambda setting: everyone(setting, reduces=True)._replace(writes=1))
def direct(s: Builder) -> None:
    """Publish the vector to every other rank, and reduce all of them from left to right.

    For small vectors among few ranks: one round, and (p - 1) n bytes.
    """
    s.publish(s.input[0], ahead(s))
    left_to_right(s, range(s.size), s.output[0], s.input[0])


def _doubling_cost(setting: Setting) -> Cost:
    rounds = setting.size.bit_length() - 1
    return cube_cost(setting.size, 1, Stage(rounds, rounds, rounds, rounds), back=1)


@builtin("allreduce", cost=_doubling_cost)
def recursive_doubling(s: Builder) -> None:
    """In round k, exchange the whole partial result with `rank ^ 2^k`.

    From Thakur, Rabenseifner and Gropp (2005). log2 p rounds and log2(p) n bytes. Away from a
    power of two, neighbours pair up first, for two more rounds.
    """
    cube = Cube(s)
    partial = fold(s, cube, s.input)
    if s.rank == cube.leader:
        for bit in cube.bits:
            peer = cube.rank(cube.corner ^ bit)
            into = s.output if bit == cube.bits[-1] else s.scratch(s.output)
            s.send(partial, peer)
            take(s, peer, partial, into)
            partial = into
        s.copy(partial, s.output)
    _unfold(s, cube)


def _unfold(s: Builder, cube: Cube) -> None:
    if s.rank != cube.leader:
        s.recv(s.output, cube.leader)
    elif cube.helped:
        s.send(s.output, cube.helped[0])


def _multiplying_cost(setting: Setting) -> Cost:
    rounds = (everyone(Setting(radix), reduces=True) for radix in radices(setting.size))
    return tuple(stage._replace(writes=1) for stage in rounds)


@builtin("allreduce", cost=_multiplying_cost)
def recursive_multiplying(s: Builder) -> None:
    """In each of three rounds at most, publish the partial result to other runs of ranks.

    For small vectors. In a round a rank writes once, and up to 512 ranks reads from about 7 peers.
    """
    partial, rounds = s.input[0], joining(s)
    for this in rounds:
        into = s.output[0] if this is rounds[-1] else s.scratch(s.output[0])
        s.publish(partial, this.readers)
        left_to_right(s, list(this.sources), into, partial)
        partial = into
    s.copy(partial, s.output[0])


def _halves_cost(scatter: Algorithm, gather: Algorithm) -> Callable[[Setting], Cost]:
    return lambda setting: tuple(
        stage.times(1 / setting.size)._replace(copied=0)
        for stage in cost_of(scatter, setting) + cost_of(gather, setting)
    )


def _in_halves(
    s: Builder, scatter: Algorithm, gather: Algorithm, vector: Block, result: Block
) -> None:
    """A reduce_scatter and then an allgather, of one part for each rank."""
    parts = result.split(s.size)
    scatter(s.among(range(s.size), vector.split(s.size), [parts[s.rank]]))
    gather(s.among(range(s.size), [parts[s.rank]], parts))


@builtin("allreduce", cost=_halves_cost(reduce_scatter.direct, allgather.direct))
def direct_scatter(s: Builder) -> None:
    """Each rank reduces one part of every vector, and sends the result to all the others.

    Two rounds of p - 1 messages, and 2 n (p - 1) / p bytes, which is the least possible.
    """
    _in_halves(s, reduce_scatter.direct, allgather.direct, s.input[0], s.output[0])


def _rabenseifner_cost(setting: Setting) -> Cost:
    size = setting.size
    return cube_cost(size, 1, halving_cost(size, 1), halving_cost(size, 1, reduces=False), back=1)


@builtin("allreduce", cost=_rabenseifner_cost)
def rabenseifner(s: Builder) -> None:
    """Reduce by recursive halving, nearest rank first, and gather by recursive doubling.

    From Rabenseifner (2004). 2 log2 p rounds and 2 n (p - 1) / p bytes. Away from a power of
    two, neighbours pair up first, for two more rounds.
    """
    cube = Cube(s)
    (vector,) = fold(s, cube, s.input)
    if s.rank == cube.leader:
        parts, rounds = s.output[0].split(cube.corners), cube.halvings(cube.bits)
        halve(s, rounds, vector.split(cube.corners), parts[cube.mirror(cube.corner)])
        for peer, ours, theirs in reversed(rounds):
            s.send(parts[ours], peer)
            s.recv(parts[theirs], peer)
    _unfold(s, cube)


_circulant_cost = _halves_cost(reduce_scatter.circulant, allgather.circulant)
_ring_cost = _halves_cost(reduce_scatter.ring, allgather.ring)


@builtin("allreduce", cost=_circulant_cost, commutative=True)
def circulant(s: Builder) -> None:
    """The circulant reduce_scatter, and then the same pattern backwards.

    From Träff (2024). Needs a commutative operator. 2 ceil(log2 p) rounds and 2 n (p - 1) / p
    bytes, at any size.
    """
    _in_halves(s, reduce_scatter.circulant, allgather.circulant, s.input[0], s.output[0])


@builtin("allreduce", cost=_ring_cost, commutative=True)
def ring(s: Builder) -> None:
    """Reduce each part on one trip around the ring, and hand it out on a second.

    From Patarasuk and Yuan (2009). Needs a commutative operator. 2 (p - 1) rounds and
    2 n (p - 1) / p bytes, between neighbours only.
    """
    _in_halves(s, reduce_scatter.ring, allgather.ring, s.input[0], s.output[0])


def _segmented_ring_cost(setting: Setting) -> Cost:
    return tuple(
        stage._replace(messages=stage.messages * RING_SEGMENTS, segments=RING_SEGMENTS)
        for stage in _ring_cost(setting)
    )


@builtin("allreduce", cost=_segmented_ring_cost, commutative=True)
def segmented_ring(s: Builder) -> None:
    """Run `ring` on four segments at once, so that one is reduced while another travels.

    Needs a commutative operator. The rounds and bytes of `ring`, in four times the messages.
    """
    inputs, outputs = s.input[0].split(RING_SEGMENTS), s.output[0].split(RING_SEGMENTS)
    for vector, result in zip(inputs, outputs, strict=True):
        _in_halves(s, reduce_scatter.ring, allgather.ring, vector, result)


def _tree_cost(size: int, radix: int) -> Cost:
    return trees.combine_cost(size, radix), trees.publish_cost(size, radix)


def _up_and_down(s: Builder, node: trees.Node) -> None:
    result = trees.combine(s, node, s.input[0], s.output[0])
    if node.parent is None:
        s.copy(result, s.output[0])
    trees.spread(s, node, s.output[0])


@builtin("allreduce", cost=lambda setting: _tree_cost(setting.size, setting.size))
def star(s: Builder) -> None:
    """Rank 0 reduces every vector, and sends the result back.

    Two rounds, and only 2 (p - 1) messages in all, which suits more ranks than cores.
    """
    _up_and_down(s, trees.flat(s))


@builtin("allreduce", cost=lambda setting: _tree_cost(setting.size, RADIX))
def reduce_bcast(s: Builder) -> None:
    """Reduce up a 4-nomial tree, and broadcast down it.

    2 ceil(log4 p) rounds, and only 2 (p - 1) messages in all.
    """
    _up_and_down(s, trees.knomial(s, RADIX))


def _leaders_cost(setting: Setting, ordered: bool) -> Cost:
    groups = shape(setting, ordered)
    up, down = groups.inside(*_tree_cost(groups.largest, RADIX))
    return up, *groups.across(cost_of(recursive_doubling, Setting(groups.groups))), down


def _by_leaders(s: Builder, groups: HostGroups) -> None:
    node = trees.knomial(groups.inside, RADIX)
    partial = s.output if len(groups.all) == 1 else s.scratch(s.output)
    trees.combine(groups.inside, node, s.input, partial)
    if node.parent is None:
        recursive_doubling(s.among(groups.lane(), partial if node.children else s.input, s.output))
    trees.spread(groups.inside, node, s.output)


@builtin("allreduce", cost=lambda setting: _leaders_cost(setting, ordered=True))
def two_level(s: Builder) -> None:
    """Reduce each run of ranks on one machine, run `recursive_doubling` across, and broadcast.

    For small vectors. Only log2 h rounds cross between h runs.
    """
    _by_leaders(s, HostGroups(s, ordered=True))


@builtin("allreduce", cost=lambda setting: _leaders_cost(setting, ordered=False), commutative=True)
def two_level_commutative(s: Builder) -> None:
    """`two_level` over whole machines, however their ranks are interleaved.

    Needs a commutative operator. Only log2 h rounds cross between h machines.
    """
    _by_leaders(s, HostGroups(s))


def _lanes_cost(setting: Setting, across: Algorithm) -> Cost:
    groups = shape(setting, not across.commutative)
    part = 1 / groups.smallest
    return (
        groups.with_lanes(part, reduces=True),
        *groups.across(cost_of(across, Setting(groups.groups)), part, groups.smallest),
        groups.with_lanes(part)._replace(writes=1),
    )


def _by_lanes(s: Builder, across: Algorithm) -> None:
    groups = HostGroups(s, ordered=not across.commutative)
    inside = groups.inside
    inputs, outputs = s.input[0].split(groups.lanes), s.output[0].split(groups.lanes)
    ours = outputs[inside.rank : inside.rank + 1]
    reduce_scatter.reduce_lanes(inside, inputs, ours)
    if ours:
        across(s.among(groups.lane(), ours if inside.size > 1 else s.input, ours))
    allgather.allgather_lanes(inside, outputs)


@builtin("allreduce", cost=lambda setting: _lanes_cost(setting, rabenseifner))
def two_level_lanes(s: Builder) -> None:
    """Reduce_scatter in each run of ranks on one machine, `rabenseifner` across, and allgather.

    For large vectors. Among h runs, a power of two, each sends 2 n (h - 1) / h bytes to the rest.
    """
    _by_lanes(s, rabenseifner)


@builtin("allreduce", cost=lambda setting: _lanes_cost(setting, circulant), commutative=True)
def two_level_circulant(s: Builder) -> None:
    """Reduce_scatter on each machine, `circulant` across in every lane, and allgather.

    For large vectors. Needs a commutative operator. Each of h machines sends 2 n (h - 1) / h
    bytes to the rest, however their ranks are interleaved.
    """
    _by_lanes(s, circulant)
