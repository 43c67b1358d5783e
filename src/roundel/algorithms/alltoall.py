"""Alltoall and alltoallv. Costs are for p ranks and blocks of n bytes.

In an alltoallv, those that pass blocks on do so only with short ones; see schedule/bundles.py.
"""

from __future__ import annotations

from ..schedule import Block, Builder, Setting
from .cost import Cost, Stage
from .parts.patterns import RADIX, ahead, behind, everyone, powers
from .parts.placement import HostGroups, shape
from .parts.trees import collect_cost, spread_cost
from .registry import builtin

BOTH = "alltoall", "alltoallv"
WINDOW = 4


def _windows_cost(setting: Setting, window: int) -> Stage:
    return everyone(setting, copied=1)._replace(rounds=-(-(setting.size - 1) // window))


def _in_windows(s: Builder, targets: list[int], sources: list[int], window: int) -> None:
    for start in range(0, len(targets), window):
        if start:
            s.fence()
        for peer in targets[start : start + window]:
            s.send(s.input[peer], peer)
        for peer in sources[start : start + window]:
            s.recv(s.output[peer], peer)
    s.copy(s.input[s.rank], s.output[s.rank])


@builtin(*BOTH, cost=lambda setting: everyone(setting, copied=1))
def linear(s: Builder) -> None:
    """Post every send and every receive at once.

    One round of p - 1 messages, and (p - 1) n bytes, which is the least possible.
    """
    _in_windows(s, ahead(s), behind(s), s.size)


@builtin(*BOTH, cost=lambda setting: _windows_cost(setting, 1))
def pairwise(s: Builder) -> None:
    """Exchange with one rank at a time: `rank ^ i` at a power of two, else `rank ± i`.

    From Thakur, Rabenseifner and Gropp (2005). p - 1 rounds and (p - 1) n bytes.
    """
    if s.size & (s.size - 1):
        _in_windows(s, ahead(s), behind(s), 1)
    else:
        partners = [s.rank ^ turn for turn in range(1, s.size)]
        _in_windows(s, partners, partners, 1)


@builtin(*BOTH, cost=lambda setting: _windows_cost(setting, WINDOW))
def windowed(s: Builder) -> None:
    """Keep four sends and four receives in flight, so that no rank is flooded.

    Between `linear` and `pairwise`: ceil((p - 1) / 4) rounds and (p - 1) n bytes.
    """
    _in_windows(s, ahead(s), behind(s), WINDOW)


@builtin(*BOTH, cost=lambda setting: _windows_cost(setting, 1))
def inplace(s: Builder) -> None:
    """Swap with the ranks i ahead and i behind, through one block of scratch when in place.

    At an even size the opposite rank comes last. p - 1 rounds and (p - 1) n bytes.
    """
    targets, sources = [], []
    for distance in range(1, s.size // 2 + 1):
        peers = dict.fromkeys([(s.rank + distance) % s.size, (s.rank - distance) % s.size])
        targets += list(peers)
        sources += reversed(peers)
    _in_windows(s, targets, sources, 1)


def _bruck_cost(setting: Setting, radix: int) -> Stage:
    # A block takes the hops that it would take to the root of a k-nomial tree.
    tree = collect_cost(setting.size, radix)
    return Stage(tree.rounds, tree.messages, tree.moved * tree.busy * setting.size, copied=1)


def _bruck(s: Builder, radix: int) -> None:
    # `held[i]` is the block that travels i ranks in all. Naming blocks so is the first rotation,
    # and receiving their last hop straight into the output is the second.
    held: list[Block] = [s.input[(s.rank + i) % s.size] for i in range(s.size)]
    for weight in powers(s.size, radix):
        hops = range(weight, min(weight * radix, s.size), weight)
        moving = {
            hop: [i for i in range(hop, s.size) if i // weight % radix * weight == hop]
            for hop in hops
        }
        for hop, chosen in moving.items():
            s.send([held[i] for i in chosen], (s.rank + hop) % s.size)
        for hop, chosen in moving.items():
            for i, passing in zip(chosen, s.scratch(s.input[0], len(chosen)), strict=True):
                held[i] = s.output[(s.rank - i) % s.size] if i < weight * radix else passing
            s.recv([held[i] for i in chosen], (s.rank - hop) % s.size)
    s.copy(s.input[s.rank], s.output[s.rank])


@builtin(*BOTH, cost=lambda setting: _bruck_cost(setting, 2), bundles=True)
def bruck(s: Builder) -> None:
    """Rotate, forward in round k the blocks whose index has bit k set, and rotate back.

    From Bruck, Ho, Kipnis, Upfal and Weathersby (1997). The rotations copy nothing.
    ceil(log2 p) messages, and about (p / 2) log2(p) n bytes.
    """
    _bruck(s, 2)


@builtin(*BOTH, cost=lambda setting: _bruck_cost(setting, RADIX), bundles=True)
def bruck_radix4(s: Builder) -> None:
    """Bruck's algorithm on digits in base 4, with three messages in each round.

    ceil(log4 p) rounds, and about (3 p / 4) log4(p) n bytes.
    """
    _bruck(s, RADIX)


def _two_level_cost(setting: Setting) -> Cost:
    groups = shape(setting)
    rows = spread_cost(groups.largest, setting.size).times(setting.size)
    return (
        *groups.inside(rows),
        *groups.across((everyone(Setting(groups.groups)),), groups.largest**2),
        *groups.inside(Stage(0, 0, copied=groups.largest * (groups.largest - 1) + 1)),
        *groups.inside(rows),
    )


@builtin(*BOTH, cost=_two_level_cost, bundles=True)
def two_level(s: Builder) -> None:
    """Each machine's first rank collects its blocks, and sends one message to each other machine.

    For small blocks. Three rounds, and h - 1 messages on each of h machines' links.
    """
    groups = HostGroups(s)
    leader, *members = groups.mine
    if s.rank != leader:
        s.send(s.input, leader)
        s.recv(s.output, leader)
        return
    inputs = [s.input, *(s.scratch(s.input) for _ in members)]
    outputs = [s.output, *(s.scratch(s.output) for _ in members)]
    for member, blocks in zip(members, inputs[1:], strict=True):
        s.recv(blocks, member)
    leaders = s.among(groups.lane())
    outgoing = [[[row[rank] for row in inputs] for rank in group] for group in groups.all]
    incoming = [[[row[rank] for rank in group] for row in outputs] for group in groups.all]
    for peer in ahead(leaders):
        leaders.send(outgoing[peer], peer)
    for peer in behind(leaders):
        leaders.recv(incoming[peer], peer)
    s.copy(outgoing[leaders.rank], incoming[leaders.rank])
    for member, blocks in zip(members, outputs[1:], strict=True):
        s.send(blocks, member)
