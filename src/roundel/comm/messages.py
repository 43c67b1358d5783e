"""Point-to-point messages, each defined once for all three modes."""

from __future__ import annotations

from typing import Any

from ..runtime.calls import Call
from ..runtime.messages import describe, destination, origin
from .collectives import Collectives, R, collective


class Calls(Collectives[R]):
    """The collectives and the messages of a group in one mode."""

    @collective(dest="dest", send_tag="tag")
    def send(self, x: Any, dest: int, *, tag: int = 0) -> Call:
        """Send an array. This may wait for its receive."""
        return describe(self._group, self._mode, x, None, destination(self._group, dest, tag))

    @collective(sender="source", recv_tag="tag")
    def recv(self, out: Any = None, source: int | None = None, *, tag: int | None = None) -> Call:
        """Receive an array, into an `out` of its dtype and shape or else into a new one.

        None stands for any source or any tag.
        """
        return describe(self._group, self._mode, None, out, origin(self._group, source, tag))

    @collective(dest="dest", send_tag="tag", sender="source", recv_tag="tag")
    def sendrecv(self, x: Any, dest: int, out: Any, source: int | None, *, tag: int = 0) -> Call:
        """Send `x` and receive into `out` at once, so that a ring of ranks can't deadlock."""
        envelopes = destination(self._group, dest, tag) | origin(self._group, source, tag)
        return describe(self._group, self._mode, x, out, envelopes)
