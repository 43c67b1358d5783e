"""What the engine knows of a request's call."""

from __future__ import annotations

from typing import NamedTuple

from ..engine.native import Request, call_of


class Outline(NamedTuple):
    text: bytes
    """Of its signature."""
    extent: int
    number: int
    run: int
    """Counts the starts of a persistent request, and is zero for any other."""
    kind: int
    """Of a message, as are the peer and the tag."""
    peer: int
    tag: int

    @property
    def is_collective(self) -> bool:
        return self.kind < 0


def outline_of(request: Request) -> Outline | None:
    """None once the engine has let go of it."""
    call = call_of(request)
    return call and Outline(*call)


def is_collective(request: Request) -> bool:
    call = outline_of(request)
    return call is not None and call.is_collective
