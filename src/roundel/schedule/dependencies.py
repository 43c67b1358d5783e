"""Derive the order of steps from the blocks that they touch."""

from __future__ import annotations

from .blocks import INPUT, OUTPUT
from .intervals import SpanMap
from .steps import Kind, Schedule, Step


def link(schedule: Schedule) -> None:
    """Set each step's `after`, `ordinal` and `fused`."""
    steps = schedule.steps
    uses: SpanMap[tuple[int, tuple[int, ...]]] = SpanMap((-1, ()))  # the writer, its readers
    reader: dict[int, int] = {}  # the one step that reads what a step wrote, or -1 if several do
    messages: dict[tuple[Kind, int], int] = {}
    unawaited: set[int] = set()
    fence = -1

    for index, step in enumerate(steps):
        after: set[int] = set()
        for span in step.left + step.right:
            if span[0] == INPUT:  # never written
                continue
            values, first, last = uses.cover(span)
            for at in range(first, last):
                writer, readers = values[at]
                values[at] = writer, (*readers, index)
                after.add(writer)
                reader[writer] = index if reader.get(writer, index) == index else -1
        for span in step.target:
            for writer, readers in uses.set(span, (index, ())):
                after.update(readers or (writer,))
        if step.kind is Kind.FENCE:
            after = set(unawaited)
        elif step.peer >= 0:
            step.ordinal = messages.get((step.kind, step.peer), 0)
            messages[step.kind, step.peer] = step.ordinal + 1

        # Whatever follows a fence waits for it, and so for everything before it.
        needed = sorted(other for other in after if fence < other < index)
        step.after = tuple(needed) if needed or fence < 0 else (fence,)
        unawaited.difference_update(step.after)
        unawaited.add(index)
        if step.kind is Kind.FENCE:
            fence = index

    for writer, index in reader.items():
        waits = index >= 0 and writer in steps[index].after
        if waits and _can_fuse(steps[writer], steps[index]):
            steps[writer].fused = index


def _can_fuse(recv: Step, user: Step) -> bool:
    """Whether `user` takes the whole message as one operand, and leaves no need to store it."""
    if recv.kind is not Kind.RECV or user.kind is Kind.SEND:
        return False
    if recv.target not in (user.left, user.right):
        return False
    other = user.right if user.left == recv.target else user.left
    shared = {span[0] for span in other} & {span[0] for span in recv.target}
    if shared and any(
        a[0] == b[0] and a[1] < b[2] and b[1] < a[2] for a in other for b in recv.target
    ):
        return False
    return user.target == recv.target or all(span[0] > OUTPUT for span in recv.target)
