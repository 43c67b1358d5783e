"""Patterns of messages that several algorithms share."""

from __future__ import annotations

from collections.abc import Sequence

from ..schedule import Block, Builder


def ahead(s: Builder) -> list[int]:
    """The other ranks from the next one on, so that no two ranks start on the same peer."""
    return [*range(s.rank + 1, s.size), *range(s.rank)]


def behind(s: Builder) -> list[int]:
    """The other ranks, in the order in which they come to this one if they go by `ahead`."""
    return ahead(s)[::-1]


def reduce_from(s: Builder, ranks: Sequence[int], own: Block, into: Block) -> None:
    """Receive a block from each of `ranks` and reduce from left to right. Ours is `own`."""
    result: Block | None = None
    for rank in ranks:
        block = own
        if rank != s.rank:
            block = into if len(ranks) == 1 else s.scratch(own)
            s.recv(block, rank)
        if result is not None:
            # In place, `into` is `own`, which must last until its turn.
            target = result if rank < s.rank <= ranks[-1] else into
            s.reduce(result, block, target)
            block = target
        result = block
    if result is not None:
        s.copy(result, into)
