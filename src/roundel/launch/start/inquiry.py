"""Ctrl-\\ on `roundel run`: the supervisor asks each rank where it is, and prints the answers."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Mapping

from ...engine.segment import Life, Segment

_PATIENCE = 1.0  # seconds
_SILENT = "gave no answer: it is in compiled code, or stopped, or handles SIGQUIT itself"


def answer_inquiries(segment: Segment, number: int) -> None:
    """For a rank."""

    def answer(*_: object) -> None:
        from ...runtime.stalls import give_account  # only now, since most jobs are never asked

        if os.getpid() == pid:
            give_account(segment, number)

    pid = os.getpid()
    signal.signal(signal.SIGQUIT, answer)


def inquire(segment: Segment, ranks: Mapping[int, int]) -> None:
    """`ranks` has the number of each living rank, by its process id."""
    from ...runtime.stalls import account_of, report, show

    lines: list[tuple[str, ...]] = [("has ended",)] * segment.layout.ranks
    began, silent = time.monotonic(), set()
    for pid, number in ranks.items():
        if segment.life(number) <= Life.ALIVE:
            os.kill(pid, signal.SIGQUIT)
            lines[number] = (_SILENT,)
            silent.add(number)
    heard_at = began
    while silent and time.monotonic() < heard_at + _PATIENCE:
        time.sleep(0.02)
        for number in list(silent):
            if account := account_of(segment, number, began):
                lines[number], heard_at = account.lines, time.monotonic()
                silent.remove(number)
    show(report("this is where the ranks are. The job goes on.", lines))
