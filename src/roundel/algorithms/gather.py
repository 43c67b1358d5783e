"""Algorithms for gather."""

from __future__ import annotations

from ..schedule import Builder
from .cost import Stage
from .patterns import ahead
from .registry import builtin


@builtin("gather", "gatherv", cost=lambda setting: Stage(1, setting.size - 1, setting.size - 1))
def direct(s: Builder) -> None:
    """Send every block straight to the rank that needs it."""
    if s.rank != s.root:
        s.send(s.input[0], s.root)
        return
    for peer in ahead(s):
        s.recv(s.output[peer], peer)
    s.copy(s.input[0], s.output[s.rank])
