"""Gather and gatherv. Costs are for p ranks and blocks of n bytes.

Only the root of a gatherv knows the lengths, so no other rank can pass a block on.
"""

from __future__ import annotations

from ..schedule import Builder
from .parts import trees
from .parts.patterns import RADIX
from .registry import builtin


def _up(s: Builder, node: trees.Node) -> None:
    trees.collect(s, node, s.input[0], s.output)
    if node.parent is None:
        s.copy(s.input[0], s.output[s.rank])


@builtin("gather", "gatherv", cost=lambda setting: trees.rooted_cost(setting.size, setting.size))
def direct(s: Builder) -> None:
    """Every rank sends its block to the root.

    One round of p - 1 messages, and each block travels once.
    """
    _up(s, trees.flat(s, s.root))


@builtin("gather", cost=lambda setting: trees.rooted_cost(setting.size, 2))
def binomial(s: Builder) -> None:
    """Join runs of blocks on the way up a binomial tree.

    ceil(log2 p) messages at the root, with (p - 1) n bytes in all.
    """
    _up(s, trees.knomial(s, 2, s.root))


@builtin("gather", cost=lambda setting: trees.rooted_cost(setting.size, RADIX))
def knomial(s: Builder) -> None:
    """Join runs of blocks on the way up a 4-nomial tree.

    ceil(log4 p) rounds of three messages at the root, with (p - 1) n bytes in all.
    """
    _up(s, trees.knomial(s, RADIX, s.root))
