"""Faults, and the words for the steps that they involve."""

from __future__ import annotations

import linecache
from collections.abc import Iterable

from ...schedule import Kind, Schedule, Span, Step
from ...schedule.blocks import name_span

Location = tuple[Schedule, int]
"""A schedule and the index of one of its steps."""

MOST_LOCATIONS = 8


class Fault(Exception):
    """What is wrong, followed by the steps involved, each with its author's line."""

    def __init__(self, what: str, *locations: Location) -> None:
        lines = [what]
        for schedule, index in locations[:MOST_LOCATIONS]:
            step = schedule.steps[index]
            lines += [f"  {name_rank(schedule)}: {name_step(step)}", f"    {quote(*step.line)}"]
        if len(locations) > MOST_LOCATIONS:
            lines.append(f"  and {len(locations) - MOST_LOCATIONS} more steps")
        super().__init__("\n".join(lines))


def quote(file: str, line: int) -> str:
    """A source line with its location."""
    linecache.checkcache(file)  # a notebook may have reloaded it since the last fault
    text = linecache.getline(file, line).strip()
    return f"{file}:{line}: {text}" if text else f"{file}:{line}"


def name_rank(schedule: Schedule) -> str:
    return f"rank {schedule.rank}" + ("" if schedule.shift is None else " (in place)")


def name_ranks(ranks: Iterable[int]) -> str:
    numbers = sorted(ranks)
    return ("rank " if len(numbers) == 1 else "ranks ") + _shortened(list(map(str, numbers)))


def name_spans(spans: tuple[Span, ...]) -> str:
    names = [name_span(span) for span in spans]
    return names[0] if len(names) == 1 else f"[{_shortened(names)}]"


def name_step(step: Step) -> str:
    left, right, target = map(name_spans, (step.left, step.right, step.target))
    return {
        Kind.SEND: f"send {left} to rank {step.peer}",
        Kind.RECV: f"receive {target} from rank {step.peer}",
        Kind.COPY: f"copy {left} into {target}",
        Kind.REDUCE: f"reduce {left} and {right} into {target}",
        Kind.FENCE: "fence",
    }[step.kind]


def _shortened(names: list[str]) -> str:
    return ", ".join(names if len(names) <= 8 else [*names[:6], "...", names[-1]])
