"""Algorithms for barrier."""

from __future__ import annotations

from ..schedule import Builder
from .cost import Stage
from .patterns import ahead, behind
from .registry import builtin


@builtin("barrier", cost=lambda setting: Stage(1, setting.size - 1, setting.size - 1))
def direct(s: Builder) -> None:
    """Send every block straight to the rank that needs it."""
    for peer in ahead(s):
        s.send([], peer)
    for peer in behind(s):
        s.recv([], peer)
