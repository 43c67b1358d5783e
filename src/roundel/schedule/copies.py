"""Passes that take local copies off the critical path, or out of the schedule."""

from __future__ import annotations

from .blocks import INPUT, ONE, OUTPUT, Span, aligned, merged
from .intervals import SpanMap
from .steps import Kind, Schedule, Step

Moved = SpanMap[tuple[int, int] | None]
"""Where else the data at a position is: a buffer and an offset from that position."""


def follow(spans: tuple[Span, ...], moved: Moved) -> tuple[Span, ...]:
    """The same data, named by its other place wherever it has one."""
    return merged(
        (place[0], start + place[1], stop + place[1]) if place else (buffer, start, stop)
        for span in spans
        for (buffer, start, stop), place in moved.items(span)
    )


def keep_pairs(step: Step, pairs: list[tuple[Span, ...]]) -> bool:
    """Cut a copy down to these pairs of source and target. False if nothing is left of it."""
    step.left = merged(source for source, _ in pairs)
    step.target = merged(target for _, target in pairs)
    return bool(pairs)


def read_input_directly(schedule: Schedule) -> None:
    """Make steps that read a copy of the input read the input, so they don't wait for the copy."""
    originals: Moved = SpanMap(None)
    copied: set[int] = set()
    for step in schedule.steps:
        if any(span[0] in copied for span in step.left + step.right):
            step.left, step.right = follow(step.left, originals), follow(step.right, originals)
        for span in step.target:
            if span[0] in copied:
                originals.set(span, None)
        if step.kind is Kind.COPY:
            for source, target in aligned(step.left, step.target):
                if source[0] == INPUT:
                    originals.set(target, (INPUT, source[1] - target[1]))
                    copied.add(target[0])


def drop_dead_copies(schedule: Schedule) -> None:
    """Remove what is copied and then never read. The output counts as read at the end."""
    needed = SpanMap(False)
    # A write to the input is a fault, which stays in for the checker to report.
    for buffer in (INPUT, OUTPUT):
        needed.set((buffer, 0, (schedule.sides[buffer].blocks + 1) * ONE), True)
    kept = []
    for step in reversed(schedule.steps):
        if step.kind is Kind.COPY:
            live = [span for whole in step.target for span, used in needed.items(whole) if used]
            if merged(live) != step.target and not keep_pairs(step, _live_pairs(step, needed)):
                continue
        for span in step.target:
            needed.set(span, False)
        for span in step.left + step.right:
            needed.set(span, True)
        kept.append(step)
    schedule.steps = kept[::-1]


def _live_pairs(step: Step, needed: SpanMap[bool]) -> list[tuple[Span, ...]]:
    return [
        ((buffer, start + part[1] - target[1], start + part[2] - target[1]), part)
        for (buffer, start, _), target in aligned(step.left, step.target)
        for part, used in needed.items(target)
        if used
    ]
