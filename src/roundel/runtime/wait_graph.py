"""Who waits for whom: what a blocked rank posts, and which ranks those posts show to be stuck.

A set of ranks is a number with a bit for each.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from ..engine.native import Request, call_of, group_of
from ..engine.segment import Life
from ..errors import name_ranks
from .faults import name_call
from .waits import Wait

_ANY, _NO_PEER = -1, -2
_MOST_LINES = 12
_KEYS, _MESSAGE = 1021, -1
"""A collective has the same key on all ranks. Keys are few, so that a post stays short. Where two
collectives share one, each counts as moving if either is, which can only hide a deadlock."""

Need = tuple[int, int, int]
"""An operation's key, the ranks that must all act next, and those of which one must."""


class Post(NamedTuple):
    threads: tuple[tuple[int, str, frozenset[Need]], ...] = ()
    """For each wait: its serial number, its call, and the operations of which any would end it."""
    collectives: tuple[tuple[int, int], ...] = ()
    """For each key of a running collective: the ranks of which any would let it move on."""
    shrinking: tuple[tuple[int, int], ...] = ()
    """For each wait inside `shrink()`: its serial number, and the members that have ended."""


class Verdict(NamedTuple):
    text: str
    serials: dict[int, list[int]]
    """The waits to end, by rank."""
    lost: int | None
    """The rank whose end led to this, by sending some ranks into `shrink()` and others not."""


def post_of(waits: list[Wait], rows: list[tuple[Request, int]], meetings: set[int]) -> Post:
    needs = {
        request: _need(request, {peer for _, peer in peers})
        for request, peers in itertools.groupby(rows, key=lambda row: row[0])
    }
    collectives: dict[int, int] = {}
    for key, every, _ in needs.values():
        if key != _MESSAGE:
            collectives[key] = collectives.get(key, 0) | (every or -1)
    threads, shrinking = [], []
    for wait in waits:
        ends = frozenset(needs.get(request, (_MESSAGE, 0, 0)) for request in wait.requests)
        threads.append((wait.serial, name_call(wait.requests[0]), ends))
        if (group := group_of(wait.requests[0])).identity in meetings:
            lives = group.job.engine.lives()
            shrinking.append(
                (wait.serial, _bits(r for r in group.members if lives[r] != Life.ALIVE))
            )
    return Post(tuple(threads), tuple(collectives.items()), tuple(shrinking))


def stuck_ranks(still: dict[int, Post]) -> set[int]:
    """The ranks that no chain of events can set free."""
    stuck = _bits(still)
    moving: dict[int, int] = {}  # by key: the stuck ranks on which that collective may advance

    def idle(key: int) -> int:
        return stuck & ~moving.get(key, 0)

    changed = True
    while changed:
        changed = False
        for rank in _ranks(stuck):
            for key, peers in still[rank].collectives:
                if idle(key) >> rank & 1 and peers & ~idle(key):
                    moving[key], changed = moving.get(key, 0) | 1 << rank, True
            if any(
                not every & idle(key) and (not one or one & ~stuck)
                for _, _, ends in still[rank].threads
                for key, every, one in ends
            ):
                stuck, changed = stuck ^ 1 << rank, True
    return set(_ranks(stuck))


def verdict_on(stuck: set[int], posts: dict[int, Post]) -> Verdict:
    """Ranks that wait in `shrink()` stay there. The others are released, so that they can join."""
    text = _describe(stuck, posts, min(rank for rank in stuck if posts[rank].threads))
    waits = {rank: [serial for serial, _, _ in posts[rank].threads] for rank in stuck}
    others = {r: [s for s in waits[r] if s not in dict(posts[r].shrinking)] for r in stuck}
    if not any(others.values()):
        return Verdict(text, waits, None)
    lost = [rank for each in stuck for _, ended in posts[each].shrinking for rank in _ranks(ended)]
    return Verdict(text, others, min(lost, default=None))


def _bits(ranks: Iterable[int]) -> int:
    return sum(1 << rank for rank in ranks)


def _ranks(bits: int) -> list[int]:
    return [rank for rank, bit in enumerate(reversed(f"{bits:b}")) if bit == "1"]


def _need(request: Request, peers: set[int]) -> Need:
    _, _, number, run, kind, _, _ = call_of(request) or (b"", 0, 0, 0, 0, 0, 0)
    group = group_of(request)
    key = hash((group.identity, number, run)) % _KEYS if kind < 0 else _MESSAGE
    one = _bits(group.members[index] for index in group.partners) if _ANY in peers else 0
    return key, _bits(peers - {_ANY, _NO_PEER}), one


def _describe(stuck: set[int], still: dict[int, Post], start: int) -> str:
    lines: dict[int, list[str]] = {}
    queue = [start]
    for rank in queue:
        lines[rank] = [] if still[rank].threads else [f"  rank {rank} has ended"]
        for _, call, ends in still[rank].threads:
            peers = {p for bits in {every | one for _, every, one in ends} for p in _ranks(bits)}
            lines[rank].append(f"  rank {rank} waits for {name_ranks(peers & stuck)} in {call}")
            queue += sorted((peers & stuck).difference(queue))
    shown = [line for rank in sorted(queue[:_MOST_LINES]) for line in lines[rank]]
    if len(stuck) > min(len(queue), _MOST_LINES):
        shown.append(f"  {name_ranks(stuck.difference(queue[:_MOST_LINES]))} can't go on either")
    return "\n".join(["the ranks wait for each other, and none can go on", *shown])
