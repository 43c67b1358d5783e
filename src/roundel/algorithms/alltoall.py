"""Algorithms for alltoall."""

from __future__ import annotations

from ..schedule import Builder
from .cost import Stage
from .patterns import ahead, behind
from .registry import builtin


@builtin("alltoall", "alltoallv", cost=lambda setting: Stage(1, setting.size - 1, setting.size - 1))
def linear(s: Builder) -> None:
    """Send every block straight to the rank that needs it."""
    for peer in ahead(s):
        s.send(s.input[peer], peer)
    for peer in behind(s):
        s.recv(s.output[peer], peer)
    s.copy(s.input[s.rank], s.output[s.rank])


@builtin("alltoall", "alltoallv", cost=lambda setting: Stage(*[setting.size - 1] * 3))
def inplace(s: Builder) -> None:
    """Swap blocks with one rank at a time."""
    for turn in range(s.size):
        peer = (turn - s.rank) % s.size
        if peer != s.rank:
            s.send(s.input[peer], peer)
            s.recv(s.output[peer], peer)
            s.fence()
    s.copy(s.input[s.rank], s.output[s.rank])
