"""Follow the data through a small collective: what moves when, and whose input it holds."""

from __future__ import annotations

from typing import NamedTuple

from ...algorithms import Algorithm
from ...schedule import INPUT, ONE, OUTPUT, Kind, Schedule, Setting, Span, Step, aligned
from ...schedule.intervals import SpanMap
from ..simulator.graph import connect, part_of
from ..simulator.machine import Machine
from ..simulator.predict import schedules
from ..simulator.timeline import Timeline

MAX_RANKS = 128

Origins = SpanMap[frozenset[int]]
"""The ranks whose input has gone into each position of one rank's buffers."""


class Move(NamedTuple):
    """A message, a copy or a reduce."""

    kind: Kind
    rank: int
    dest: int
    """The rank that is written to."""
    operands: tuple[tuple[Span, ...], ...]
    target: tuple[Span, ...]
    blocks: float
    origins: tuple[int, ...]
    round: int
    """For local work, the round that it follows."""
    begin: float
    end: float


def follow(algorithm: Algorithm, setting: Setting, nbytes: int, machine: Machine) -> list[Move]:
    """All moves by round, each round's messages before the local work that they allow."""
    if setting.size > MAX_RANKS:
        raise ValueError(f"{setting.size} ranks are too many to show; the limit is {MAX_RANKS}")
    built = list(schedules(algorithm, setting))
    graph = connect(setting, map(part_of, built))
    timeline = Timeline(graph, nbytes, machine)
    steps = [step for schedule in built for step in schedule.steps]
    ranks, nodes = graph.ranks.tolist(), graph.nodes.tolist()
    writers = {node: index for index, node in enumerate(nodes) if steps[index].kind != Kind.SEND}
    held = [_at_start(algorithm, schedule) for schedule in built]

    moves = []
    for node in sorted(writers, key=lambda n: (timeline.round[n], steps[n].kind != Kind.SEND, n)):
        step, writer = steps[node], writers[node]
        if step.kind is not Kind.FENCE:
            rank, dest, target = ranks[node], ranks[writer], steps[writer].target
            origins = _carry(step, held[rank], target, held[dest])
            operands = (step.left, step.right) if step.right else (step.left,)
            when = timeline.round[node], timeline.begin[node], timeline.end[node]
            blocks = float(graph.blocks[node])
            moves.append(Move(step.kind, rank, dest, operands, target, blocks, origins, *when))
    return moves


def _at_start(algorithm: Algorithm, schedule: Schedule) -> Origins:
    origins: Origins = SpanMap(frozenset())
    side = OUTPUT if algorithm.definition.one_buffer else INPUT
    if schedule.sides[side].blocks and (side == INPUT or schedule.rank == schedule.setting.root):
        origins.set((side, 0, schedule.sides[side].blocks * ONE), frozenset([schedule.rank]))
    return origins


def _carry(step: Step, source: Origins, target: tuple[Span, ...], dest: Origins) -> tuple[int, ...]:
    """Give `target` the origins of what `step` reads, and return them all."""
    incoming = [
        ((into[0], into[1] + start - span[1], into[1] + stop - span[1]), ranks)
        for operand in (step.left, step.right)
        for span, into in aligned(operand, target)
        for (_, start, stop), ranks in source.items(span)
    ]
    for span in target:
        dest.set(span, frozenset())
    for span, ranks in incoming:
        for part, others in list(dest.items(span)):
            dest.set(part, ranks | others)
    return tuple(sorted({rank for _, ranks in incoming for rank in ranks}))
