"""Turn the steps that an author wrote into the steps that the engine runs."""

from __future__ import annotations

from .blocks import OUTPUT
from .copies import drop_dead_copies, read_input_directly
from .dependencies import link
from .in_place import overlay
from .steps import Kind, Schedule


def optimise(schedule: Schedule, shift: int | None = None) -> Schedule:
    """Optimise a freshly built schedule, for the in-place form `shift` if there is one.

    No pass changes the messages, so ranks may differ in their in-place form.
    """
    if shift is not None:
        overlay(schedule, shift)
    elif any(step.kind is Kind.COPY for step in schedule.steps):
        read_input_directly(schedule)
        drop_dead_copies(schedule)
    link(schedule)
    _place_scratch(schedule)
    return schedule


def _place_scratch(schedule: Schedule) -> None:
    """Trim each temporary to its used part, and share memory between those a fence keeps apart."""
    if not schedule.scratch:
        return
    lives: dict[int, list[int]] = {}
    fences = 0
    for step in schedule.steps:
        fences += step.kind is Kind.FENCE
        for buffer, start, stop in step.left + step.right + step.target:
            if buffer <= OUTPUT:
                continue
            scratch = schedule.scratch[buffer - OUTPUT - 1]
            if buffer not in lives:
                lives[buffer] = [fences, fences]
                scratch.start, scratch.stop = start, stop
            lives[buffer][1] = fences
            scratch.start, scratch.stop = min(scratch.start, start), max(scratch.stop, stop)

    free: list[int] = []
    busy: dict[int, list[int]] = {}  # slots, by the last stretch between fences that uses them
    slots = 0
    for buffer, (born, dies) in lives.items():
        for over in [last for last in busy if last < born]:
            free += busy.pop(over)
        if not free:
            free.append(slots)
            slots += 1
        slot = schedule.scratch[buffer - OUTPUT - 1].slot = free.pop()
        busy.setdefault(dies, []).append(slot)
