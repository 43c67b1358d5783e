"""Scan. Costs are for p ranks and a vector of n bytes. All keep the order."""

from __future__ import annotations

from ..schedule import Builder, Data, Setting
from .cost import Cost, Stage, levels
from .parts import trees
from .parts.patterns import SEGMENTS, ahead, behind, everyone, neighbours, powers, take, take_all
from .registry import builtin


@builtin("scan", cost=lambda setting: everyone(setting, reduces=True, copied=1)._replace(busy=0.5))
def direct(s: Builder) -> None:
    """Send the vector to every higher rank.

    One round, in which the last rank takes (p - 1) n bytes.
    """
    for peer in range(s.rank + 1, s.size):
        s.send(s.input[0], peer)
    s.copy(take_all(s, reversed(range(s.rank)), s.input[0], s.output[0]), s.output[0])


def doubling_cost(setting: Setting) -> Stage:
    size, rounds = setting.size, levels(setting.size)
    busy = (rounds * size - 2**rounds + 1) / (rounds * size)
    return Stage(size.bit_length() - 1, rounds, rounds, rounds, 1, busy)


@builtin("scan", cost=doubling_cost)
def recursive_doubling(s: Builder) -> None:
    """In round k, send the partial result to the rank 2^k ahead.

    From Hillis and Steele (1986). ceil(log2 p) messages of n bytes.
    """
    partial: Data = s.input[0]
    for distance in powers(s.size):
        if s.rank + distance < s.size:
            s.send(partial, s.rank + distance)
        if s.rank >= distance:
            into = s.output[0] if s.rank < 2 * distance else None
            partial = take(s, s.rank - distance, partial, into)
    s.copy(partial, s.output[0])


def _brent_kung_cost(setting: Setting) -> Stage:
    size = setting.size
    up = size.bit_length() - 1
    rounds = max(2 * up - 2, up + (size - 2**up + 1).bit_length() - 1)
    messages = 2 * size - size.bit_count() - size.bit_length()
    return Stage(rounds, up, up, up, 1, messages / size / up)


@builtin("scan", cost=_brent_kung_cost)
def brent_kung(s: Builder) -> None:
    """Reduce runs of 2, 4, 8 ranks at their last ranks, then hand prefixes back down.

    From Brent and Kung (1982). About 2 log2 p rounds, and under 2 p messages in all.
    """
    run = (s.rank + 1) & -(s.rank + 1)  # the longest aligned run that ends here
    partial = take_all(s, [s.rank - width for width in powers(run)], s.input[0], s.output[0])
    if s.rank + run < s.size:
        s.send(partial, s.rank + run)
    if s.rank >= run:
        partial = take(s, s.rank - run, partial, s.output[0])
    s.copy(partial, s.output[0])
    for width in reversed(powers(run)):
        if s.rank + width < s.size:
            s.send(s.output[0], s.rank + width)


def chain_cost(setting: Setting, segments: int) -> Stage:
    stage = trees.pipeline_cost(setting.size, segments, 1, reduces=True)
    return neighbours(setting, stage._replace(copied=1))


def _along(s: Builder, segments: int) -> None:
    for own, into in zip(s.input[0].split(segments), s.output[0].split(segments), strict=True):
        prefix = take(s, s.rank - 1, own, into) if s.rank else own
        if s.rank + 1 < s.size:
            s.send(prefix, s.rank + 1)
        s.copy(prefix, into)


@builtin("scan", cost=lambda setting: chain_cost(setting, 1))
def chain(s: Builder) -> None:
    """Each rank reduces the prefix before it, and passes the result on.

    p - 1 rounds, and only p - 1 messages in all, which is the least work.
    """
    _along(s, 1)


@builtin("scan", cost=lambda setting: chain_cost(setting, SEGMENTS))
def pipeline(s: Builder) -> None:
    """`chain` in 16 segments, so that the ranks work at once.

    p - 1 rounds, and each rank sends n bytes.
    """
    _along(s, SEGMENTS)


def by_parts(s: Builder, lag: int) -> None:
    """Rank i finds every prefix of part i. The prefix that ends at a rank goes `lag` ranks on."""
    inputs, outputs = s.input[0].split(s.size), s.output[0].split(s.size)
    if s.rank + lag < s.size:
        for peer in ahead(s):
            s.send(inputs[peer], peer)
    prefix: Data = ()
    for source in range(s.size - lag):
        block, owner = inputs[s.rank], source + lag
        if source != s.rank:
            block = s.scratch(block)
            s.recv(block, source)
        if source:
            into = outputs[s.rank] if owner == s.rank else s.scratch(block)
            s.reduce(prefix, block, into)
            block = into
        prefix = block
        if owner and owner == s.rank:
            s.copy(prefix, outputs[s.rank])
        elif owner:
            s.send(prefix, owner)
    if s.rank:
        for peer in behind(s):
            s.recv(outputs[peer], peer)


def by_parts_cost(setting: Setting, lag: int) -> Cost:
    size = setting.size
    parts = everyone(setting).times(1 / size)
    out = parts._replace(reduced=(size - 1 - lag) / size, busy=1 - lag / size)
    return out, parts._replace(copied=1 / size if lag else 1, busy=1 - 1 / size)


@builtin("scan", cost=lambda setting: by_parts_cost(setting, 0))
def direct_scatter(s: Builder) -> None:
    """Each rank finds all the prefixes of one part, and sends each to its owner.

    Two rounds of p - 1 messages, and 2 n (p - 1) / p bytes.
    """
    by_parts(s, 0)
    if s.rank == 0:
        s.copy(s.input[0], s.output[0])
