"""Merge what several ranks write into whole lines."""

from __future__ import annotations

import time
from collections.abc import Callable

PROMPT_DELAY = 0.1  # seconds that an unfinished line waits for its end, where it is shown at all
LONGEST_LINE = 1 << 24


class Lines:
    """One stream of the launcher, which all ranks write to.

    An unfinished line is held back, unless someone is waiting to see it: a prompt where
    `interactive` is set, or a progress bar. If another rank then writes, it starts a new line.
    """

    def __init__(
        self, write: Callable[[bytes], None], *, labels: bool = False, interactive: bool = False
    ) -> None:
        self._write = write
        self._labels = labels
        self._interactive = interactive
        self._unfinished: dict[int | None, bytearray] = {}
        self._due: dict[int | None, float] = {}
        self._line_is_open = False
        self._last_writer: int | None = None

    def add(self, rank: int | None, data: bytes) -> None:
        """Take bytes from a rank, or with None from the launcher itself."""
        held = self._unfinished.setdefault(rank, bytearray())
        lines, newline, rest = data.rpartition(b"\n")
        if newline:
            held += lines + newline
            self.flush(rank)
        held += rest
        if len(held) > LONGEST_LINE:
            self.flush(rank)
        elif rest and (self._interactive or b"\r" in rest[:-1]):
            self._due.setdefault(rank, time.monotonic() + PROMPT_DELAY)

    def show_prompts(self) -> None:
        """Show the unfinished lines that have waited long enough."""
        now = time.monotonic()
        for rank in [rank for rank, due in self._due.items() if due <= now]:
            self.flush(rank)

    def flush_all(self) -> None:
        for rank in self._unfinished:
            self.flush(rank)

    def flush(self, rank: int | None) -> None:
        held = self._unfinished[rank]
        data = bytes(held)
        held.clear()
        self._due.pop(rank, None)
        if not data:
            return
        label = b"[%d] " % rank if self._labels and rank is not None else b""
        if not self._line_is_open:
            start = label
        else:
            start = b"" if rank == self._last_writer else b"\n" + label
        self._line_is_open, self._last_writer = not data.endswith(b"\n"), rank
        self._write(start + data[:-1].replace(b"\n", b"\n" + label) + data[-1:])
