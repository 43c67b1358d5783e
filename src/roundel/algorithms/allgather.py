"""Algorithms for allgather."""

from __future__ import annotations

from ..schedule import Builder
from .cost import Stage
from .patterns import ahead, behind
from .registry import builtin


@builtin(
    "allgather", "allgatherv", cost=lambda setting: Stage(1, setting.size - 1, setting.size - 1)
)
def direct(s: Builder) -> None:
    """Send every block straight to the rank that needs it."""
    for peer in ahead(s):
        s.send(s.input[0], peer)
    for peer in behind(s):
        s.recv(s.output[peer], peer)
    s.copy(s.input[0], s.output[s.rank])
