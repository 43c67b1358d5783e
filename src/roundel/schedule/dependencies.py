"""Derive the order of steps from the blocks that they touch."""

from __future__ import annotations

from typing import TypeAlias

from .blocks import INPUT, OUTPUT
from .intervals import SpanMap
from .steps import FENCE, RECV, SEND, Schedule, Step

Readers: TypeAlias = "tuple[int, Readers] | None"
"""A linked list, because a stretch that is cut in two must share it at no cost."""

SEVERAL = -1


def link(schedule: Schedule) -> None:
    """Set each step's `after`, `ordinal`, `fused` and `readers`."""
    _number_messages(schedule.steps)
    only_reader = _order(schedule.steps)
    _find_publications(schedule.steps)
    for writer, index in only_reader.items():
        receive = schedule.steps[writer]
        if receive.kind is RECV and index != SEVERAL:
            user = schedule.steps[index]
            if user.kind is not SEND and writer in user.after and _can_fuse(receive, user):
                receive.fused = index


def _number_messages(steps: list[Step]) -> None:
    sends: dict[int, int] = {}
    receives: dict[int, int] = {}
    for step in steps:
        if step.peer >= 0:
            counts = sends if step.kind is SEND else receives
            step.ordinal = counts[step.peer] = counts.get(step.peer, -1) + 1


def _find_publications(steps: list[Step]) -> None:
    """Sends with one ordinal go to different peers, and one packet's head suits them all."""
    first = None
    for step in steps:
        if step.kind is not SEND:
            first = None
        elif (
            first
            and step.left == first.left
            and step.ordinal == first.ordinal
            and step.after == first.after
        ):
            first.readers = (first.readers or 1) + 1
        else:
            first = step


def _order(steps: list[Step]) -> dict[int, int]:
    """Set `after`. Returns, by writer, the one step that touches its data next, or `SEVERAL`."""
    uses: SpanMap[tuple[int, Readers]] = SpanMap((-1, None))  # the last writer, its readers
    only_reader: dict[int, int] = {}
    fence = -1
    for index, step in enumerate(steps):
        if step.kind is FENCE:
            step.after = _loose_ends(steps, fence, index)
            fence = index
            continue
        after = []
        for span in step.left + step.right:
            if span[0] == INPUT:  # never written
                continue
            values, first, last = uses.cover(span)
            for at in range(first, last):
                writer, readers = values[at]
                values[at] = writer, (index, readers)
                if writer > fence:
                    after.append(writer)
                if writer >= 0 and only_reader.setdefault(writer, index) != index:
                    only_reader[writer] = SEVERAL
        for span in step.target:
            for writer, readers in uses.set(span, (index, None)):
                if not readers and writer > fence:
                    after.append(writer)
                    only_reader.setdefault(writer, SEVERAL)
                while readers and readers[0] > fence:
                    reader, readers = readers
                    after.append(reader)
        if len(after) > 1 or index in after:
            after = sorted(set(after) - {index})
        # Whatever follows a fence waits for it, and so for everything before it.
        step.after = tuple(after) if after or fence < 0 else (fence,)
    return only_reader


def _loose_ends(steps: list[Step], fence: int, index: int) -> tuple[int, ...]:
    """The steps since the last fence that no other step waits for."""
    since = range(max(fence, 0), index)
    awaited = {other for at in since for other in steps[at].after}
    return tuple([at for at in since if at not in awaited])


def _can_fuse(receive: Step, user: Step) -> bool:
    """Whether `user` takes the whole message as one operand, and leaves no need to store it."""
    message = receive.target
    if message not in (user.left, user.right):
        return False
    if user.target != message and min(message)[0] <= OUTPUT:
        return False
    other = user.right if user.left == message else user.left
    if len(message) == 1:
        [(buffer, start, stop)] = message
        return not any(span[0] == buffer and span[1] < stop and start < span[2] for span in other)
    incoming = SpanMap(False)
    for span in message:
        incoming.set(span, True)
    return not any(shared for span in other for _, shared in incoming.items(span))
