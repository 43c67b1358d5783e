"""Reduce_scatter and reduce_scatterv. Costs are for p ranks and blocks of n bytes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ..schedule import Builder, Data, Setting
from .cost import Cost, Stage, levels
from .parts import trees
from .parts.hypercube import Cube, Halving, cube_cost, fold, halve, halving_cost
from .parts.patterns import (
    ahead,
    around,
    behind,
    everyone,
    neighbours,
    outward,
    skips,
    take,
    take_all,
)
from .parts.placement import HostGroups, shape
from .registry import builtin

BOTH = "reduce_scatter", "reduce_scatterv"


def reduce_lanes(s: Builder, lanes: Sequence[Data], into: Data | None = None) -> Data:
    """Rank i reduces every rank's `lanes[i]`, and is given the result. Later ranks only send."""
    for peer in ahead(s):
        if peer < len(lanes):
            s.send(lanes[peer], peer)
    return take_all(s, outward(s), lanes[s.rank], into) if s.rank < len(lanes) else ()


@builtin(*BOTH, cost=lambda setting: everyone(setting, reduces=True))
def direct(s: Builder) -> None:
    """Send each block to its owner, which reduces them as they come, outward from its own.

    One round of p - 1 messages, and (p - 1) n bytes, which is the least possible.
    """
    s.copy(reduce_lanes(s, s.input, s.output[0]), s.output[0])


def _in_turn_cost(setting: Setting) -> Stage:
    return everyone(setting, reduces=True)._replace(rounds=setting.size - 1)


@builtin(*BOTH, cost=_in_turn_cost)
def pairwise(s: Builder) -> None:
    """Send each block to its owner, one at a time, so that two blocks of scratch are enough.

    From Thakur, Rabenseifner and Gropp (2005). Higher ranks' blocks are reduced apart and joined
    last, which keeps the order. p - 1 rounds and (p - 1) n bytes.
    """
    lower: Data = s.input[s.rank]
    higher = s.scratch(s.output[0])
    for target, source in zip(ahead(s), behind(s), strict=True):
        s.send(s.input[target], target)
        if source < s.rank:
            lower = take(s, source, lower, s.output[0])
        elif source == s.size - 1:
            s.recv(higher, source)
        else:
            incoming = s.scratch(higher)
            s.recv(incoming, source)
            s.reduce(incoming, higher, higher)
        s.fence()
    if s.rank < s.size - 1:
        s.reduce(lower, higher, s.output[0])
    else:
        s.copy(lower, s.output[0])


@builtin(*BOTH, cost=lambda setting: neighbours(setting, _in_turn_cost(setting)), commutative=True)
def ring(s: Builder) -> None:
    """Pass each block around the ring towards its owner, and reduce it at every rank.

    Needs a commutative operator. p - 1 rounds and (p - 1) n bytes, between neighbours only.
    """
    partial: Data = s.input[s.rank - 1]
    for turn in range(2, s.size + 1):
        s.send(partial, (s.rank + 1) % s.size)
        into = s.output[0] if turn == s.size else None
        partial = take(s, (s.rank - 1) % s.size, s.input[s.rank - turn], into)
    s.copy(partial, s.output[0])


def _cube_cost(setting: Setting) -> Cost:
    return cube_cost(setting.size, setting.size, halving_cost(setting.size, setting.size), back=1)


@builtin(*BOTH, cost=_cube_cost)
def butterfly(s: Builder) -> None:
    """With blocks in bit-reversed order, exchange half of what is left with `rank ^ 2^k`.

    From Träff (2005). The lower rank's data is always the left operand. log2 p rounds and
    (p - 1) n bytes. Away from a power of two, neighbours pair up first, for two more rounds.
    """
    cube = Cube(s)
    blocks = fold(s, cube, s.input)
    if s.rank != cube.leader:
        s.recv(s.output[0], cube.leader)
        return
    results = [s.output[0], *(s.scratch(s.input[rank]) for rank in cube.helped)]
    # Taking every other corner halves the bit-reversed order, with no copy to make that order.
    left: list[Data] = [blocks[cube.ranks(slice(at, at + 1))] for at in range(cube.corners)]
    for bit in cube.bits:
        side, peer = bool(cube.corner & bit), cube.rank(cube.corner ^ bit)
        s.send(left[not side :: 2], peer)
        kept = left[side::2]
        left = [results] if len(kept) == 1 else list(s.scratch(kept))
        take(s, peer, kept, left)
    s.copy(left, results)
    for rank in cube.helped:
        s.send(results[1], rank)


def _by_halves(s: Builder, cube: Cube, bits: list[int], other: int) -> None:
    """Halve by `bits`, which leaves us the blocks of corner `other`, and it ours."""
    blocks = fold(s, cube, s.input)
    if s.rank == cube.leader:
        owners = range(cube.rank(other), cube.rank(other + 1))
        results = [s.output[0] if rank == s.rank else s.scratch(s.input[rank]) for rank in owners]
        rounds = [
            Halving(peer, cube.ranks(kept), cube.ranks(given))
            for peer, kept, given in cube.halvings(bits)
        ]
        halve(s, rounds, blocks, results)
        for owner, result in zip(owners, results, strict=True):
            if owner != s.rank:
                s.send(result, owner)
    if cube.rank(other) != s.rank:
        s.recv(s.output[0], cube.rank(other))


@builtin(*BOTH, cost=_cube_cost, commutative=True)
def recursive_halving(s: Builder) -> None:
    """Exchange half of what is left with the rank p / 2 away, then p / 4 away, and so on.

    From Thakur, Rabenseifner and Gropp (2005). Needs a commutative operator. log2 p rounds and
    (p - 1) n bytes. Away from a power of two, neighbours pair up first, for two more rounds.
    """
    cube = Cube(s)
    _by_halves(s, cube, cube.bits[::-1], cube.corner)


def _swap_cost(setting: Setting) -> Cost:
    size = setting.size
    bits = size.bit_length() - 1
    moving = size - 2 ** -(-bits // 2)  # a corner that is its own mirror keeps its block
    swap = (Stage(1, 1, 1, busy=moving / size),) if moving else ()
    return *cube_cost(size, size, halving_cost(size, size)), *swap


@builtin(*BOTH, cost=_swap_cost)
def halving_swap(s: Builder) -> None:
    """Halve with the nearest rank first, then send the result to the rank with the bits reversed.

    Keeps the order like `butterfly`, but each message is one run of blocks, for one more round.
    """
    cube = Cube(s)
    _by_halves(s, cube, cube.bits, cube.mirror(cube.corner))


def _circulant_cost(setting: Setting) -> Stage:
    rounds = levels(setting.size)
    return Stage(rounds, rounds, setting.size - 1, setting.size - 1)


@builtin(*BOTH, cost=_circulant_cost, commutative=True)
def circulant(s: Builder) -> None:
    """Halve the blocks counted from our own, and send the far half to the rank where it begins.

    From Träff (2024). Needs a commutative operator. ceil(log2 p) rounds and (p - 1) n bytes at
    any size, which is the least possible of both.
    """
    if s.size == 1:
        s.copy(s.input[0], s.output[0])
    counts = skips(s.size)[::-1]
    partial, reduced = s.scratch(s.input), s.rank  # blocks from `reduced` on are still the input's
    for have, keep in itertools.pairwise(counts):
        start, stop = s.rank + keep, s.rank + have
        given = around(partial, start, min(stop, reduced))
        given += around(s.input, max(start, reduced), stop)
        s.send(given, start % s.size)
        end = s.rank + have - keep
        own = around(s.input if have == s.size else partial, s.rank, end)
        into = s.output[0] if keep == 1 else around(partial, s.rank, end)
        take(s, (s.rank - keep) % s.size, own, into)
        reduced = max(reduced, end)


def _two_level_cost(setting: Setting, ordered: bool) -> Cost:
    groups = shape(setting, ordered)
    served = -(-groups.largest // groups.smallest)
    return (
        groups.with_lanes(setting.size / groups.smallest, reduces=True),
        *groups.across((everyone(Setting(groups.groups), reduces=True),), served, groups.smallest),
        *groups.inside(trees.spread_cost(served, setting.size)),
    )


def _two_level(s: Builder, groups: HostGroups) -> None:
    if len(groups.all) == 1:
        direct(s)
        return
    inside, lane = groups.inside, groups.inside.rank % groups.lanes
    blocks = [
        [[s.input[rank] for rank in served] for served in groups.served_by(other)]
        for other in range(groups.lanes)
    ]
    partial = s.scratch(blocks[lane]) if inside.size > 1 else blocks[lane]
    reduce_lanes(inside, blocks, partial)
    if inside.rank != lane:
        inside.recv(s.output[0], lane)
        return
    others = groups.mine[lane :: groups.lanes][1:]
    results = [s.output[0], *(s.scratch(s.input[rank]) for rank in others)]
    s.copy(reduce_lanes(s.among(groups.lane()), partial, results), results)
    for rank, result in zip(others, results[1:], strict=True):
        s.send(result, rank)


@builtin(*BOTH, cost=lambda setting: _two_level_cost(setting, ordered=True))
def two_level(s: Builder) -> None:
    """Reduce inside each run of ranks on one machine, then send each sum to its owner's lane.

    Two rounds, or three if the runs differ in length. Each block leaves a run once.
    """
    _two_level(s, HostGroups(s, ordered=True))


@builtin(*BOTH, cost=lambda setting: _two_level_cost(setting, ordered=False), commutative=True)
def two_level_commutative(s: Builder) -> None:
    """`two_level` over whole machines, however their ranks are interleaved.

    Needs a commutative operator. Each block leaves a machine once.
    """
    _two_level(s, HostGroups(s))
