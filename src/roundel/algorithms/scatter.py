"""Algorithms for scatter."""

from __future__ import annotations

from ..schedule import Builder
from .cost import Stage
from .patterns import ahead
from .registry import builtin


@builtin("scatter", "scatterv", cost=lambda setting: Stage(1, setting.size - 1, setting.size - 1))
def direct(s: Builder) -> None:
    """Send every block straight to the rank that needs it."""
    if s.rank != s.root:
        s.recv(s.output[0], s.root)
        return
    for peer in ahead(s):
        s.send(s.input[peer], peer)
    s.copy(s.input[s.rank], s.output[0])
