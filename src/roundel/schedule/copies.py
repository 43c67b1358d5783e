"""Passes that take local copies off the critical path, or out of the schedule."""

from __future__ import annotations

from .blocks import INPUT, ONE, OUTPUT, Span, aligned, merged
from .intervals import SpanMap
from .steps import COPY, Schedule, Step

Moved = SpanMap[tuple[int, int] | None]
"""Where else the data at a position is: a buffer and an offset from that position."""


def follow(spans: tuple[Span, ...], moved: Moved) -> tuple[Span, ...]:
    """The same data, named by its other place wherever it has one."""
    found: list[Span] = []
    for span in spans:
        for part, other in moved.items(span):
            found.append((other[0], part[1] + other[1], part[2] + other[1]) if other else part)
    return merged(found) if len(found) > 1 else tuple(found)


def keep_pairs(step: Step, pairs: list[tuple[Span, ...]]) -> bool:
    """Cut a copy down to these pairs of source and target. False if nothing is left of it."""
    step.left = merged(source for source, _ in pairs)
    step.target = merged(target for _, target in pairs)
    return bool(pairs)


def bypass_copies(schedule: Schedule) -> None:
    """Make steps read the input where they read a copy of it, and drop copies that none reads."""
    steps = _steps_near_copies(schedule.steps)
    if steps:
        _read_input_directly(steps)
        _empty_dead_copies(steps, schedule)
        schedule.steps = [step for step in schedule.steps if step.target or step.kind is not COPY]


def _steps_near_copies(steps: list[Step]) -> list[Step]:
    """The steps that may touch what a copy writes. Most schedules have few."""
    reach: dict[int, tuple[int, int]] = {}
    near = []
    for step in steps:
        if step.kind is COPY:
            for buffer, start, stop in step.target:
                low, high = reach.get(buffer, (start, stop))
                reach[buffer] = min(low, start), max(high, stop)
        for buffer, start, stop in step.left + step.right + step.target:
            if buffer in reach and start < reach[buffer][1] and reach[buffer][0] < stop:
                near.append(step)
                break
    return near


def _read_input_directly(steps: list[Step]) -> None:
    originals: Moved = SpanMap(None)
    for step in steps:
        step.left, step.right = follow(step.left, originals), follow(step.right, originals)
        for span in step.target:
            originals.set(span, None)
        if step.kind is COPY:
            for source, target in aligned(step.left, step.target):
                if source[0] == INPUT:
                    originals.set(target, (INPUT, source[1] - target[1]))


def _empty_dead_copies(steps: list[Step], schedule: Schedule) -> None:
    needed = SpanMap(False)
    # The output counts as read at the end. A write to the input stays for the checker to report.
    for buffer in (INPUT, OUTPUT):
        needed.set((buffer, 0, schedule.sides[buffer].blocks * ONE + 1), True)
    for step in reversed(steps):
        if step.kind is COPY:
            keep_pairs(step, _live_pairs(step, needed))
        for span in step.target:
            needed.set(span, span[0] == INPUT)
        for span in step.left + step.right:
            needed.set(span, True)


def _live_pairs(step: Step, needed: SpanMap[bool]) -> list[tuple[Span, ...]]:
    return [
        ((buffer, start + part[1] - target[1], start + part[2] - target[1]), part)
        for (buffer, start, _), target in aligned(step.left, step.target)
        for part, used in needed.items(target)
        if used
    ]
