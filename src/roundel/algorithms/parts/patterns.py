"""Orders of peers, and ways to reduce what they send, that many algorithms share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...schedule import Builder, Data, Setting
from ..cost import Stage
from .placement import shape

RADIX = 4
"""Of the k-nomial trees and the other algorithms that take several peers in a round."""
SEGMENTS = 16
"""The parts in a pipeline. A schedule serves every length, so the number is fixed."""


def ahead(s: Builder) -> list[int]:
    """The other ranks from the next one on, so that no two ranks start on the same peer."""
    return [*range(s.rank + 1, s.size), *range(s.rank)]


def behind(s: Builder) -> list[int]:
    """The other ranks, in the order in which they come to this one if they go by `ahead`."""
    return ahead(s)[::-1]


def outward(s: Builder) -> list[int]:
    """The other ranks, each a neighbour of this rank or of one before it in the list."""
    return [*range(s.rank - 1, -1, -1), *range(s.rank + 1, s.size)]


def around(blocks: Sequence[Data], start: int, stop: int) -> list[Data]:
    """The blocks from `start` to `stop`, counted around the end."""
    first = start % len(blocks)
    last = first + max(stop - start, 0)
    return [blocks[first:last], blocks[: max(last - len(blocks), 0)]]


def picked(blocks: Sequence[Data], ranks: Sequence[int]) -> Sequence[Data]:
    """The blocks of `ranks`, which ascend. One slice if they are neighbours, as that is quicker."""
    if ranks[-1] - ranks[0] < len(ranks):
        return blocks[ranks[0] : ranks[-1] + 1]
    return [blocks[rank] for rank in ranks]


def skips(size: int) -> list[int]:
    """From 1 up to `size`, each number half of the next, rounded up."""
    return [*skips(-(-size // 2)), size] if size > 1 else [1]


def powers(size: int, radix: int = 2) -> list[int]:
    """The powers of `radix` below `size`."""
    found = [1]
    while found[-1] < size:
        found.append(found[-1] * radix)
    return found[:-1]


def take(s: Builder, peer: int, own: Data, into: Data | None = None) -> Data:
    """Receive from `peer` and reduce with `own`, the lower rank's on the left. Give the result."""
    incoming = s.scratch(own)
    s.recv(incoming, peer)
    result = incoming if into is None else into
    left, right = (incoming, own) if peer < s.rank else (own, incoming)
    s.reduce(left, right, result)
    return result


def take_all(s: Builder, peers: Iterable[int], own: Data, into: Data | None = None) -> Data:
    """`take` from each peer in turn. With no peers the result is `own`, and stays where it is."""
    for peer in peers:
        own = into = take(s, peer, own, into)
    return own


def left_to_right(s: Builder, ranks: Sequence[int], into: Data, own: Data = ()) -> None:
    """Reduce a block from each of `ranks`, bracketed alike on every rank. Ours is `own`."""
    result: Data = ()
    for at, rank in enumerate(ranks):
        # In place, `into` is `own`, which must last until its turn.
        early = rank < s.rank <= ranks[-1]
        block = own
        if rank != s.rank:
            block = into if at == 0 and not early else s.scratch(into)
            s.recv(block, rank)
        if at:
            target = result if early else into
            s.reduce(result, block, target)
            block = target
        result = block
    if ranks:
        s.copy(result, into)


def everyone(setting: Setting, *, reduces: bool = False, copied: float = 0) -> Stage:
    """The cost of one round in which each rank sends a block to every other."""
    others = setting.size - 1
    return Stage(min(others, 1), others, others, others * reduces, copied)


def neighbours(setting: Setting, stage: Stage) -> Stage:
    """`stage`, where each rank sends only to the next, so few of them use a link."""
    return stage._replace(crossing=shape(setting, ordered=True).sharing)
