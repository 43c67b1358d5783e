"""Scatter and scatterv. Costs are for p ranks and blocks of n bytes.

Only the root of a scatterv knows the lengths, so no other rank can pass a block on.
"""

from __future__ import annotations

from ..schedule import Builder
from .parts import trees
from .parts.patterns import RADIX
from .registry import builtin


def _down(s: Builder, node: trees.Node) -> None:
    trees.deal(s, node, s.output[0], s.input)
    if node.parent is None:
        s.copy(s.input[s.rank], s.output[0])


@builtin("scatter", "scatterv", cost=lambda setting: trees.rooted_cost(setting.size, setting.size))
def direct(s: Builder) -> None:
    """The root sends every rank its block.

    One round of p - 1 messages, and each block travels once.
    """
    _down(s, trees.flat(s, s.root))


@builtin("scatter", cost=lambda setting: trees.rooted_cost(setting.size, 2))
def binomial(s: Builder) -> None:
    """Halve runs of blocks on the way down a binomial tree.

    ceil(log2 p) messages at the root, with (p - 1) n bytes in all.
    """
    _down(s, trees.knomial(s, 2, s.root))


@builtin("scatter", cost=lambda setting: trees.rooted_cost(setting.size, RADIX))
def knomial(s: Builder) -> None:
    """Quarter runs of blocks on the way down a 4-nomial tree.

    ceil(log4 p) rounds of three messages at the root, with (p - 1) n bytes in all.
    """
    _down(s, trees.knomial(s, RADIX, s.root))
