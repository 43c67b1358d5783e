"""Join two schedules into an alltoallv whose short blocks travel in bundles.

One sends each block straight to its rank. The other, an alltoall, moves *envelopes*: each holds a
short block with its length, or says that the block comes straight. engine/core/bundles.c fills
them. The second schedule waits for no step of the first, so the two can't deadlock each other.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate

from .blocks import ONE, OUTPUT, Span, aligned
from .steps import COPY, FENCE, RECV, REDUCE, Schedule, Step

LONGEST_BUNDLED = 256
"""The bytes of the longest block in an envelope, as in engine/core/program.h."""
LENGTH_BYTES = 2
"""What an envelope adds to its block."""


def with_bundles(straight: Schedule, carrier: Schedule) -> Schedule:
    """The steps of `straight`, and then those of `carrier` as the engine needs them.

    Envelopes are numbered through the carrier's input, output and scratch, and a position in the
    first output block stands for each. A fence after each receive opens its bundle, and one at the
    end hands out the blocks.
    """
    size = carrier.setting.size
    firsts = [0, *accumulate([size, size, *(each.stop // ONE for each in carrier.scratch)])]

    def envelopes(spans: tuple[Span, ...]) -> tuple[Span, ...]:
        if any(start % ONE or stop % ONE for _, start, stop in spans):
            raise ValueError("an algorithm that bundles blocks must keep each one whole")
        return tuple((OUTPUT, firsts[b] + i // ONE, firsts[b] + j // ONE) for b, i, j in spans)

    steps = list(straight.steps)
    ends: list[range] = []  # for each step of the carrier, those that stand for it
    for step in carrier.steps:
        assert step.kind is not REDUCE
        after, first = tuple(index for other in step.after for index in ends[other]), len(steps)
        left, target = envelopes(step.left), envelopes(step.target)
        if step.kind is COPY:
            steps += [Step(COPY, (a,), (), (b,), after=after) for a, b in aligned(left, target)]
        else:  # each pair's straight message has the ordinal 0
            steps.append(Step(step.kind, left, (), target, step.peer, step.line, step.ordinal + 1))
            steps[-1].after = after
        if step.kind is RECV:
            steps.append(Step(FENCE, after=(first,)))
        ends.append(range(first, len(steps)))
    steps.append(Step(FENCE, after=tuple(range(len(straight.steps), len(steps)))))
    return replace(straight, steps=steps)
