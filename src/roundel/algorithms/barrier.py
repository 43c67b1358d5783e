"""Barrier. Costs are for p ranks. No data orders the steps, so fences do."""

from __future__ import annotations

from ..schedule import Builder, Setting
from .cost import Cost, Stage, levels
from .parts import trees
from .parts.patterns import RADIX, ahead, behind, powers
from .parts.placement import HostGroups, shape
from .registry import builtin


@builtin("barrier", cost=lambda setting: Stage(1, setting.size - 1, writes=1))
def direct(s: Builder) -> None:
    """Tell every other rank, and hear from each.

    One round of p - 1 messages.
    """
    s.publish([], ahead(s))
    for peer in behind(s):
        s.recv([], peer)


def _dissemination_cost(size: int, radix: int) -> Stage:
    return Stage(levels(size, radix), trees.spread_cost(size, radix).messages)


def _disseminate(s: Builder, radix: int) -> None:
    for weight in powers(s.size, radix):
        if weight > 1:
            s.fence()
        distances = range(weight, min(weight * radix, s.size), weight)
        for distance in distances:
            s.send([], (s.rank + distance) % s.size)
        for distance in distances:
            s.recv([], (s.rank - distance) % s.size)


@builtin("barrier", cost=lambda setting: _dissemination_cost(setting.size, 2))
def dissemination(s: Builder) -> None:
    """In round k, tell the rank 2^k ahead and hear from the rank 2^k behind.

    From Hensgen, Finkel and Manber (1988). ceil(log2 p) rounds of one message.
    """
    _disseminate(s, 2)


@builtin("barrier", cost=lambda setting: _dissemination_cost(setting.size, RADIX))
def dissemination_radix4(s: Builder) -> None:
    """Dissemination with three peers in each round.

    From Hoefler, Mehlan, Mietke and Rehm (2006). ceil(log4 p) rounds of three messages.
    """
    _disseminate(s, RADIX)


def arrive(s: Builder, node: trees.Node) -> None:
    """Wait for the ranks under this one, and tell its parent."""
    for child in node.children:
        s.recv([], child)
    if node.children:
        s.fence()
    if node.parent is not None:
        s.send([], node.parent)


def release(s: Builder, node: trees.Node) -> None:
    """Wait for the parent and for all earlier steps, and tell the children."""
    if node.parent is not None:
        s.recv([], node.parent)
    if node.children:
        s.fence()
    s.publish([], reversed(node.children))


def tree_cost(size: int, radix: int) -> Stage:
    """The cost of `arrive` or `release` on a k-nomial tree."""
    return trees.spread_cost(size, radix).times(0)


def _up_and_down_cost(size: int, radix: int) -> Cost:
    return tree_cost(size, radix), trees.publish_cost(size, radix).times(0)


@builtin("barrier", cost=lambda setting: _up_and_down_cost(setting.size, setting.size))
def star(s: Builder) -> None:
    """Rank 0 hears from every rank, and then tells each.

    Two rounds, and only 2 (p - 1) messages in all, which suits more ranks than cores.
    """
    arrive(s, trees.flat(s))
    release(s, trees.flat(s))


@builtin("barrier", cost=lambda setting: _up_and_down_cost(setting.size, RADIX))
def knomial(s: Builder) -> None:
    """Report up a 4-nomial tree, and release down it.

    2 ceil(log4 p) rounds, and only 2 (p - 1) messages in all.
    """
    arrive(s, trees.knomial(s, RADIX))
    release(s, trees.knomial(s, RADIX))


def _two_level_cost(setting: Setting) -> Cost:
    groups = shape(setting)
    up, down = groups.inside(*_up_and_down_cost(groups.largest, RADIX))
    return up, *groups.across((_dissemination_cost(groups.groups, 2),)), down


@builtin("barrier", cost=_two_level_cost)
def two_level(s: Builder) -> None:
    """Report to each machine's first rank, run `dissemination` among those, and release.

    Only ceil(log2 h) rounds of one message cross between h machines.
    """
    groups = HostGroups(s)
    node = trees.knomial(groups.inside, RADIX)
    arrive(groups.inside, node)
    if node.parent is None:
        dissemination(s.among(groups.lane()))
    release(groups.inside, node)
