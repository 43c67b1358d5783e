"""Algorithms for reduce."""

from __future__ import annotations

from ..schedule import Builder
from .cost import Stage
from .patterns import reduce_from
from .registry import builtin


@builtin("reduce", cost=lambda setting: Stage(1, setting.size - 1, setting.size - 1))
def direct(s: Builder) -> None:
    """Send every block straight to the rank that needs it."""
    if s.rank == s.root:
        reduce_from(s, range(s.size), s.input[0], s.output[0])
    else:
        s.send(s.input[0], s.root)
