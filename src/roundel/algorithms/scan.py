"""Algorithms for scan."""

from __future__ import annotations

from ..schedule import Builder
from .cost import Stage
from .patterns import reduce_from
from .registry import builtin


@builtin("scan", cost=lambda setting: Stage(1, setting.size - 1, setting.size - 1))
def direct(s: Builder) -> None:
    """Send every block straight to the rank that needs it."""
    for peer in range(s.rank + 1, s.size):
        s.send(s.input[0], peer)
    reduce_from(s, range(s.rank + 1), s.input[0], s.output[0])
