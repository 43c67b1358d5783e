"""A schedule in words, round by round."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from ...algorithms import Algorithm
from ...schedule import Kind, Setting, Span
from ...schedule.blocks import name_span
from .flow import Move


def heading(algorithm: Algorithm, setting: Setting, moves: Sequence[Move]) -> str:
    """One line, such as "alltoall bruck on 8 ranks: 3 rounds, 24 messages"."""
    ranks = _count(setting.size, "rank")
    if setting.first_group:
        ranks = f"{setting.first_group} + {setting.size - setting.first_group} ranks"
    if algorithm.definition.rooted:
        ranks += f" with root {setting.root}"
    rounds = _count(max((move.round for move in moves), default=0), "round")
    messages = _count(sum(move.kind is Kind.SEND for move in moves), "message")
    return f"{algorithm.collective} {algorithm.name} on {ranks}: {rounds}, {messages}"


def by_round(moves: Sequence[Move]) -> Iterator[str]:
    """A line for each move, under a line for each round."""
    digits = len(str(max((max(move.rank, move.dest) for move in moves), default=0)))
    for number, group in groupby(moves, key=lambda move: move.round):
        yield ""
        yield f"round {number}" if number else "at the start"
        for move in group:
            dest = f"-> {move.dest:{digits}}" if move.kind is Kind.SEND else ""
            yield f"  {move.rank:{digits}} {dest:{digits + 3}}  {describe(move)}"


def describe(move: Move) -> str:
    """What a move reads and writes, and whose input that holds."""
    if not move.target:
        return "no data"
    source = _spans(move.operands[0])
    if move.kind is Kind.REDUCE:
        source = f"op({source}, {_spans(move.operands[1])})"
    verb = "copy " if move.kind is Kind.COPY else ""
    return f"{verb}{source} into {_spans(move.target)}  (data of {_runs(move.origins)})"


def _spans(spans: Sequence[Span]) -> str:
    return " + ".join(map(name_span, spans))


def _runs(ranks: Sequence[int]) -> str:
    """Sorted ranks, as in "0-3, 6"."""
    runs = [list(run) for _, run in groupby(enumerate(ranks), key=lambda item: item[1] - item[0])]
    ends = [(run[0][1], run[-1][1]) for run in runs]
    return ", ".join(f"{a}-{b}" if a < b else str(a) for a, b in ends) or "no rank"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
