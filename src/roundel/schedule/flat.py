"""The flat form: a schedule as tables of integers, which engine/core/program.c reads."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from itertools import chain

from .blocks import INPUT, ONE, OUTPUT, Span, pieces
from .steps import Schedule


def flatten(schedule: Schedule) -> bytes:
    """Lay out an optimised schedule as 64-bit integers: eight counts and then four tables.

    counts   ranks, input blocks, output blocks, slots, and the rows of each table
    scratch  slot, 1 if it starts a temporary, the block it is as long as, start, stop
    spans    block, start, stop
    steps    kind, peer, ordinal, fused, then first span and span count of left, right, target
    edges    the earlier step, the step that waits for it

    Blocks are numbered through the input, the output and the scratch table. Starts and stops
    are positions inside one block. The first send of a publication has the last as its `fused`.
    """
    inputs, outputs = (side.blocks if side.held else 0 for side in schedule.sides)
    block_zero = [0, inputs]
    scratch: list[tuple[int, ...]] = []
    for buffer, temporary in enumerate(schedule.scratch, OUTPUT + 1):
        first = temporary.start // ONE
        block_zero.append(inputs + outputs + len(scratch) - first)
        for index, start, stop in pieces((buffer, temporary.start, temporary.stop)):
            side, model = schedule.model(buffer, index)
            model += 0 if side == INPUT else inputs
            scratch.append((temporary.slot, index == first, model, start, stop))

    spans: list[tuple[int, ...]] = []

    def add_spans(operand: tuple[Span, ...]) -> tuple[int, int]:
        before = len(spans)
        for span in operand:
            zero = block_zero[span[0]]
            for index, start, stop in pieces(span):
                spans.append((zero + index, start, stop))
        return before, len(spans) - before

    steps = [
        (
            *(step.kind, step.peer, step.ordinal),
            index + step.readers - 1 if step.readers else step.fused,
            *(*add_spans(step.left), *add_spans(step.right), *add_spans(step.target)),
        )
        for index, step in enumerate(schedule.steps)
    ]
    edges = [(other, index) for index, step in enumerate(schedule.steps) for other in step.after]

    slots = 1 + max((temporary.slot for temporary in schedule.scratch), default=-1)
    tables: list[Sequence[tuple[int, ...]]] = [scratch, spans, steps, edges]
    words = array("q", [schedule.setting.size, inputs, outputs, slots, *map(len, tables)])
    for table in tables:
        words.fromlist(list(chain.from_iterable(table)))
    return words.tobytes()
