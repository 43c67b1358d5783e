"""Algorithms for allreduce."""

from __future__ import annotations

from ..schedule import Builder
from .cost import Stage
from .patterns import ahead, reduce_from
from .registry import builtin


@builtin("allreduce", cost=lambda setting: Stage(1, setting.size - 1, setting.size - 1))
def direct(s: Builder) -> None:
    """Send every block straight to the rank that needs it."""
    for peer in ahead(s):
        s.send(s.input[0], peer)
    reduce_from(s, range(s.size), s.input[0], s.output[0])
