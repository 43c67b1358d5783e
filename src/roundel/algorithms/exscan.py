"""Exclusive scan. Costs are for p ranks and a vector of n bytes. All keep the order."""

from __future__ import annotations

from ..schedule import Builder, Data, Setting
from . import scan
from .cost import Stage
from .parts.patterns import SEGMENTS, everyone, left_to_right, powers
from .registry import builtin


def _direct_cost(setting: Setting) -> Stage:
    return everyone(setting)._replace(reduced=setting.size - 2, busy=0.5)


@builtin("exscan", cost=_direct_cost)
def direct(s: Builder) -> None:
    """Send the vector to every higher rank.

    One round, in which the last rank takes (p - 1) n bytes.
    """
    for peer in range(s.rank + 1, s.size):
        s.send(s.input[0], peer)
    left_to_right(s, range(s.rank), s.output[0])


def _doubling_cost(setting: Setting) -> Stage:
    stage = scan.doubling_cost(setting)
    # A rank reduces twice in a round only if it has a rank to send to in the next.
    reduced = max(
        min(setting.size - 1 - rank, rank * 2).bit_length() - 1 + rank.bit_length() - 1
        for rank in powers(setting.size)
    )
    return stage._replace(reduced=max(reduced, stage.messages - 1), copied=0)


@builtin("exscan", cost=_doubling_cost)
def recursive_doubling(s: Builder) -> None:
    """In round k, send the partial scan to the rank 2^k ahead, and keep it apart from our own.

    After Hillis and Steele (1986). ceil(log2 p) messages of n bytes.
    """
    partial: Data = s.input[0]
    before: Data = ()
    for distance in powers(s.size):
        if s.rank + distance < s.size:
            s.send(partial, s.rank + distance)
        if s.rank < distance:
            continue
        incoming = s.output[0] if s.rank == 1 else s.scratch(s.input[0])
        s.recv(incoming, s.rank - distance)
        if s.rank + 2 * distance < s.size:
            longer = s.scratch(incoming)
            s.reduce(incoming, partial, longer)
            partial = longer
        if distance > 1:
            s.reduce(incoming, before, s.output[0])
        before = s.output[0] if distance > 1 else incoming


def _chain_cost(setting: Setting, segments: int) -> Stage:
    return scan.chain_cost(setting, segments)._replace(reduced=setting.size > 2, copied=0)


def _along(s: Builder, segments: int) -> None:
    for own, into in zip(s.input[0].split(segments), s.output[0].split(segments), strict=True):
        prefix = own
        if s.rank:
            s.recv(into, s.rank - 1)
        if s.rank + 1 < s.size:
            if s.rank:
                prefix = s.scratch(own)
                s.reduce(into, own, prefix)
            s.send(prefix, s.rank + 1)


@builtin("exscan", cost=lambda setting: _chain_cost(setting, 1))
def chain(s: Builder) -> None:
    """Each rank keeps the prefix before it, and passes on the one that includes its own.

    p - 1 rounds, and only p - 1 messages in all, which is the least work.
    """
    _along(s, 1)


@builtin("exscan", cost=lambda setting: _chain_cost(setting, SEGMENTS))
def pipeline(s: Builder) -> None:
    """`chain` in 16 segments, so that the ranks work at once.

    p - 1 rounds, and each rank sends n bytes.
    """
    _along(s, SEGMENTS)


@builtin("exscan", cost=lambda setting: scan.by_parts_cost(setting, 1))
def direct_scatter(s: Builder) -> None:
    """Each rank finds all the prefixes of one part, and sends each to its owner.

    Two rounds of p - 1 messages, and 2 n (p - 1) / p bytes.
    """
    scan.by_parts(s, 1)
