"""Algorithms for reduce_scatter."""

from __future__ import annotations

from ..schedule import Builder
from .cost import Stage
from .patterns import ahead, reduce_from
from .registry import builtin


@builtin(
    "reduce_scatter",
    "reduce_scatterv",
    cost=lambda setting: Stage(1, setting.size - 1, setting.size - 1),
)
def direct(s: Builder) -> None:
    """Send every block straight to the rank that needs it."""
    for peer in ahead(s):
        s.send(s.input[peer], peer)
    reduce_from(s, range(s.size), s.input[s.rank], s.output[0])
