"""Record when each of a rank's calls began, waited and ended."""

from __future__ import annotations

import atexit
import marshal
import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from ..engine.native import Request, call_of, group_of, status_of
from .attachment import Attachment
from .signatures import PROBE, Signature

_BATCH = 2048
_LONGEST_HOLD = 100_000_000
"""Nanoseconds after which a batch is written anyway, so that a killed rank loses little."""


class Event(NamedTuple):
    """Times are nanoseconds on the machine's monotonic clock."""

    rank: int
    name: str
    call: str
    began: int
    waited_from: int
    """Zero if the rank never waited for it."""
    ended: int
    meeting: tuple[int, int, int] | None
    """What the same collective call has in common on all ranks."""
    peer: int
    """The other end of a point-to-point message, or -1."""


class Recorder:
    """Appends a job's events to a file that all ranks have open for appending."""

    def __init__(self, job: Attachment, fd: int) -> None:
        self._rank = job.rank
        self._fd = fd
        self._pid = os.getpid()
        self._events: list[tuple[object, ...]] = []
        self._written_at = 0
        job.engine.trace(self._record)
        atexit.register(self.flush)

    def flush(self) -> None:
        events, self._events = self._events, []
        if events and os.getpid() == self._pid:
            os.write(self._fd, marshal.dumps(events))

    def _record(self, request: Request, began: int, waited_from: int, ended: int) -> None:
        call, group = call_of(request), group_of(request)
        assert call is not None
        text, extent, number, run, kind, peer, _ = call
        if kind < 0:
            details = (group.identity, number, run), -1
        else:
            source = status_of(request)[0]
            index = group.partners[source] if peer < 0 <= source else peer
            details = None, group.members[index] if index >= 0 else -1  # type: ignore[assignment]
        row = (self._rank, kind, text.rstrip(b"\0"), extent, group.name, began, waited_from, ended)
        self._events.append(row + details)
        if len(self._events) >= _BATCH or ended - self._written_at > _LONGEST_HOLD:
            self._written_at = ended
            self.flush()


def read(file: BinaryIO) -> Iterator[Event]:
    """The events in a recording. Putting them into words is left until now, off the ranks' time."""
    while True:
        try:
            batch = marshal.load(file)
        except (EOFError, ValueError):  # the end, or a batch that a death cut short
            return
        for rank, kind, text, extent, group, *rest in batch:
            signature = Signature.unpack(text)
            if kind >= 0 and signature.collective != PROBE:
                verb = "recv" if kind else "send"
                signature = signature._replace(collective=signature.collective + verb)
            yield Event(rank, signature.collective, f"{signature.show(extent)} on {group}", *rest)
