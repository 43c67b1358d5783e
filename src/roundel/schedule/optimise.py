"""Turn the steps that an author wrote into the steps that the engine runs."""

from __future__ import annotations

from heapq import heappop, heappush

from .blocks import INPUT, OUTPUT
from .copies import bypass_copies
from .dependencies import link
from .in_place import overlay
from .steps import COPY, FENCE, Schedule


def optimise(schedule: Schedule, shift: int | None = None) -> Schedule:
    """Optimise a freshly built schedule, for the in-place form `shift` if there is one.

    No pass changes the messages, so ranks may differ in their in-place form.
    """
    if shift is not None:
        overlay(schedule, shift)
    if shift is None or _copies_input(schedule):
        bypass_copies(schedule)
    link(schedule)
    if schedule.scratch:
        _share_slots(schedule, _trim_scratch(schedule))
    return schedule


def _copies_input(schedule: Schedule) -> bool:
    copies = (step for step in schedule.steps if step.kind is COPY)
    return any(span[0] == INPUT for step in copies for span in step.left)


def _trim_scratch(schedule: Schedule) -> dict[int, list[int]]:
    """Trim each temporary to its used part. Returns the fences before its first and last use."""
    lives: dict[int, list[int]] = {}
    fences = 0
    for step in schedule.steps:
        fences += step.kind is FENCE
        for buffer, start, stop in step.left + step.right + step.target:
            if buffer <= OUTPUT:
                continue
            scratch = schedule.scratch[buffer - OUTPUT - 1]
            if buffer not in lives:
                lives[buffer] = [fences, fences]
                scratch.start, scratch.stop = start, stop
                continue
            lives[buffer][1] = fences
            if start < scratch.start:
                scratch.start = start
            if stop > scratch.stop:
                scratch.stop = stop
    return lives


def _share_slots(schedule: Schedule, lives: dict[int, list[int]]) -> None:
    """Give one slot to temporaries that a fence keeps apart."""
    slots: list[tuple[int, int]] = []  # a heap: the fences before the slot's last use, the slot
    for buffer, (born, dies) in lives.items():
        slot = heappop(slots)[1] if slots and slots[0][0] < born else len(slots)
        schedule.scratch[buffer - OUTPUT - 1].slot = slot
        heappush(slots, (dies, slot))
