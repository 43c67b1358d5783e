"""`breakpoint()` on any rank. The launcher reads the commands, for one rank at a time."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from . import channel, wire
from .channel import Channel

_STEP = 0.2  # seconds within which a rank that stops again keeps its turn


def install(rank: int, reports: Channel) -> None:
    """Give this rank's `breakpoint()` a prompt, unless the user has chosen another debugger."""
    pid = os.getpid()

    def hook(*arguments: Any, header: str | None = None, **options: Any) -> Any:
        if os.getpid() != pid or os.environ.get("PYTHONBREAKPOINT") not in (None, ""):
            return sys.__breakpointhook__(*arguments, **options)
        debugger = _new_debugger(rank, reports)
        if header is not None:
            debugger.message(header)
        return debugger.set_trace(sys._getframe(1))

    if not os.environ.get("PYTHONBREAKPOINT"):
        sys.breakpointhook = hook


def _new_debugger(rank: int, reports: Channel) -> Any:
    import pdb

    class Debugger(pdb.Pdb):
        def interaction(self, *arguments: Any) -> None:
            ours, theirs = channel.pair()
            with ours:
                with theirs:
                    reports.put(wire.Debugging(rank), [theirs.fileno()])
                self.stdin = commands = _Commands(ours)  # type: ignore[assignment]
                commands.await_turn()
                super().interaction(*arguments)

    debugger = Debugger(stdout=sys.stdout, skip=["roundel.*"], nosigint=True)
    debugger.prompt = f"rank {rank} (Pdb) "
    return debugger


class _Commands:
    """A debugger's stdin. It ends when the launcher has no more to say."""

    def __init__(self, line: Channel) -> None:
        self._line = line

    def await_turn(self) -> None:
        self._line.get()

    def readline(self) -> str:
        with suppress(ConnectionError):
            self._line.put(True)
            return self._line.get()[0] or ""
        return ""


class Prompts:
    """The launcher's side. `read` gives the user's next line, or nothing at the end of input."""

    def __init__(self, read: Callable[[], str]) -> None:
        self.current: Channel | None = None
        """That of the rank whose turn it is."""
        self.is_open = True
        self._read = read
        self._waiting: list[tuple[int, Channel]] = []
        self._latest, self._kept_until = -1, 0.0

    def add(self, rank: int, line: Channel) -> None:
        if self.is_open:
            self._waiting.append((rank, line))

    def is_asked(self) -> bool:
        """Give a waiting rank its turn, and say whether a command is wanted."""
        if self._waiting and not self.current:
            self._give_turn()
        if not self.current:
            return False
        try:
            if self.current.get(channel.AT_ONCE)[0]:
                return True
        except BlockingIOError:
            return False
        self.current, self._kept_until = None, time.monotonic() + _STEP
        return False

    def answer(self) -> None:
        assert self.current
        with suppress(ConnectionError):
            self.current.put(self._read())

    def refuse(self) -> None:
        """Make each debugger quit, also those that come while `is_open` is not set again."""
        self.current, self.is_open = None, False
        self._waiting.clear()

    def _give_turn(self) -> None:
        ranks = [rank for rank, _ in self._waiting]
        if self._latest in ranks or time.monotonic() > self._kept_until:
            index = ranks.index(self._latest) if self._latest in ranks else 0
            self._latest, self.current = self._waiting.pop(index)
            with suppress(ConnectionError):
                self.current.put(True)


def read_input() -> str:
    """From the caller's `input`, which a notebook replaces with a box of its own."""
    try:
        return input() + "\n"
    except Exception:  # the end of input, or a caller that has none
        return ""


def read_descriptor() -> str:
    """From stdin, and not a byte too many, since rank 0 reads it too."""
    with suppress(OSError), open(0, "rb", buffering=0, closefd=False) as stdin:
        return os.fsdecode(stdin.readline())
    return ""


def stop_stepping() -> None:
    """A debugger that has stepped out of one run's function must not stop in the next one's."""
    tracer = sys.gettrace()
    if tracer and type(getattr(tracer, "__self__", None)).__module__ == __name__:
        sys.settrace(None)
