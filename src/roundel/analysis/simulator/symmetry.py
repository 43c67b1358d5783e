"""Spot algorithms in which every rank does what rank 0 does, so that one rank stands for all."""

from __future__ import annotations

from array import array
from collections.abc import Iterable

from ...schedule import Schedule, Setting
from .graph import View, scratch_blocks, step_blocks


def sample(setting: Setting) -> list[int]:
    """Rank 0, and the ranks most likely to differ from it."""
    size = setting.size
    ranks = 0, size - 1, setting.root, 1, 2, size // 2, size // 2 - 1, size // 3, size * 5 // 7
    return list(dict.fromkeys(rank % size for rank in ranks))


def shared_view(schedules: Iterable[Schedule]) -> View | None:
    """The view in which all these schedules cost the same as the first, which is rank 0's.

    Ranks may be turned around a ring, or mirrored across a hypercube.
    """
    rest = iter(schedules)
    first = next(rest)
    size, outline = first.setting.size, _outline(first)
    peers = [step.peer for step in first.steps if step.peer >= 0]
    views: list[View] = [lambda peer, rank: (peer - rank) % size, lambda peer, rank: peer ^ rank]
    for schedule in rest:
        theirs = [step.peer for step in schedule.steps if step.peer >= 0]
        views = [view for view in views if [view(p, schedule.rank) for p in theirs] == peers]
        if not views or _outline(schedule) != outline:
            return None
    return views[0]


def _outline(schedule: Schedule) -> object:
    # Parts of a block may differ in their last bits, so they are compared in single precision.
    return (
        [step.kind for step in schedule.steps],
        [step.after for step in schedule.steps],
        [step.readers for step in schedule.steps],
        array("f", [*step_blocks(schedule), scratch_blocks(schedule)]),
    )
