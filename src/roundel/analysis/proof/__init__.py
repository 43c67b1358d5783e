"""The proof that one setting's schedules deliver what their collective must.

It takes optimised schedules and believes nothing that the optimiser says about them.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...algorithms import Algorithm
from ...schedule import Schedule
from .cells import Grid, Program
from .faults import Fault
from .hazards import check_hazards
from .messages import check_barrier, match, order_steps
from .results import check_results

__all__ = ["Fault", "prove"]


def prove(algorithm: Algorithm, forms: Sequence[Sequence[Schedule]]) -> None:
    """Raise a `Fault` unless the schedules are right for any lengths and any mix of forms.

    `forms[rank]` is that rank's schedule for separate arrays, and then its in-place schedules.
    """
    definition = algorithm.definition
    grid = Grid(schedule for schedules in forms for schedule in schedules)
    programs = [[Program(schedule, grid, definition) for schedule in own] for own in forms]
    for own in programs:
        for program in own:
            check_hazards(program)
    messages = match(programs)
    order = order_steps(programs, messages)
    if definition.name == "barrier":
        check_barrier([own[0] for own in programs], order, messages)
    check_results(algorithm, programs, order, messages)
