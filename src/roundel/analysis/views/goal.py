"""Write schedules as GOAL, the text that the LogGOPSim simulator reads."""

from __future__ import annotations

from collections.abc import Iterator

from ...algorithms import Algorithm
from ...schedule import Kind, Schedule, Setting
from ..simulator.graph import step_blocks
from ..simulator.machine import Machine
from ..simulator.predict import schedules
from ..simulator.timeline import Progress


def goal(
    algorithm: Algorithm,
    setting: Setting,
    nbytes: int,
    machine: Machine,
    progress: Progress | None = None,
) -> Iterator[str]:
    """The text, one rank at a time. The machine's rates give the time of local work."""
    yield f"num_ranks {setting.size}\n"
    for schedule in schedules(algorithm, setting, progress):
        yield f"\nrank {schedule.rank} {{\n{''.join(_lines(schedule, nbytes, machine))}}}\n"


def _lines(schedule: Schedule, nbytes: int, machine: Machine) -> Iterator[str]:
    for index, (step, blocks) in enumerate(zip(schedule.steps, step_blocks(schedule), strict=True)):
        # LogGOPSim charges for size - 1 bytes, so it has no empty message.
        size = max(round(blocks * nbytes), 1)
        # GOAL leaves steps unordered, so only a tag keeps two messages to one peer apart.
        if step.kind is Kind.SEND:
            yield f"s{index}: send {size}b to {step.peer} tag {step.ordinal}\n"
        elif step.kind is Kind.RECV:
            yield f"s{index}: recv {size}b from {step.peer} tag {step.ordinal}\n"
        else:
            rate = machine.reduce_rate if step.kind is Kind.REDUCE else machine.copy_rate
            yield f"s{index}: calc {round(blocks * nbytes / rate * 1e9)}\n"
        for earlier in step.after:
            yield f"s{index} requires s{earlier}\n"
