"""Say where every rank is, once all have waited for long or somebody asks.

Each rank posts an account of its threads, and one reader puts them together. A launcher imports
this module, which therefore needs neither NumPy nor the engine.
"""

from __future__ import annotations

import linecache
import marshal
import sys
import sysconfig
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from types import FrameType
from typing import NamedTuple

from ..engine.segment import Life, Notice, Segment
from ..errors import name_ranks
from ..host.threads import module_of
from . import threads, waits
from .threads import State

STALLED_AFTER = 9.3
"""Seconds, so that the report is out within ten."""
_RENEW_EVERY = 0.2
REPORT_FROM = STALLED_AFTER - _RENEW_EVERY
_FRESH_FOR = 1.0
_MOST_THREADS, _MOST_GROUPS, _LONGEST_LINE = 8, 16, 100


class Account(NamedTuple):
    written_at: float
    stalled_since: float | None
    lines: tuple[str, ...]


def give_account(segment: Segment, local_rank: int, since: float | None = None) -> None:
    account = Account(time.monotonic(), since, _lines())
    with suppress(OSError):  # no memory for the notice
        segment.post(local_rank, Notice.ACCOUNT, marshal.dumps(tuple(account)))


def account_of(segment: Segment, local_rank: int, after: float) -> Account | None:
    """A rank's account, if it has written one since the moment `after`."""
    notice = segment.read(local_rank, Notice.ACCOUNT)
    account = Account(*marshal.loads(notice)) if notice else None
    return account if account and account.written_at >= after else None


def report(heading: str, lines_by_rank: Iterable[tuple[str, ...]]) -> str:
    """Ranks that say the same share an entry. If there are too many, the rarest are shown."""
    groups: dict[tuple[str, ...], list[int]] = {}
    for rank, lines in enumerate(lines_by_rank):
        groups.setdefault(lines, []).append(rank)
    by_rarity = sorted(groups, key=lambda lines: len(groups[lines]))
    text = [f"roundel: {heading}"]
    for lines in sorted(by_rarity[:_MOST_GROUPS], key=groups.__getitem__):
        text += [f"  {name_ranks(groups[lines])}: {lines[0]}", *(f"    {x}" for x in lines[1:])]
    if others := [rank for lines in by_rarity[_MOST_GROUPS:] for rank in groups[lines]]:
        text.append(f"  {name_ranks(others)}: not shown")
    return "\n".join(text) + "\n"


def show(text: str) -> None:
    with suppress(AttributeError, ValueError, OSError):  # there is no stream, or it is closed
        sys.stderr.write(text)
        sys.stderr.flush()


def source_line(frame: FrameType | None) -> str:
    """The innermost line that is the program's own, or else that is not Roundel's."""
    frames = list(threads.stack(frame))
    foreign = [each for each in frames if not threads.is_roundels(each)] or frames
    installed = ("<frozen", *(sysconfig.get_path(name) for name in ("stdlib", "purelib")))
    own = [each for each in foreign if not each.f_code.co_filename.startswith(installed)]
    for each in own or [f for f in foreign if module_of(f) != "threading"] or foreign:
        file, number = each.f_code.co_filename, each.f_lineno
        source = linecache.getline(file, number).strip()[:_LONGEST_LINE]
        return f"{file}:{number}: {source}" if source else f"{file}:{number}"
    return "its start"


class Reporter:
    """One rank's part in the report of a job that has stalled. Its lowest living rank prints it."""

    def __init__(self, segment: Segment, rank: int) -> None:
        self._segment, self._rank = segment, rank
        self._due = self._busy_at = 0.0
        self._reported: list[float | None] = []

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def check(self, lives: bytes, busy: bool) -> None:
        now = time.monotonic()
        self._due = now + _RENEW_EVERY
        self._busy_at = now if busy else self._busy_at
        since = _waiting_since()
        give_account(self._segment, self._rank, since and max(since, self._busy_at))
        if lives.find(Life.ALIVE) != self._rank:
            return
        accounts = []
        for rank, life in enumerate(lives):
            account: Account | None = Account(now, 0.0, ("has ended",))
            if life == Life.ALIVE:
                account = account_of(self._segment, rank, now - _FRESH_FOR)
            if not account or not _is_stalled(account):
                return
            accounts.append(account)
        if self._reported != (stall := [account.stalled_since for account in accounts]):
            self._reported = stall
            heading = (
                "every rank has been waiting for about 10 s. The job goes on, but may be stuck."
            )
            show(report(heading, (account.lines for account in accounts)))


def _is_stalled(account: Account) -> bool:
    since = account.stalled_since
    return since is not None and account.written_at - since >= STALLED_AFTER


def _waiting_since() -> float | None:
    """A rank waits if its main thread does, or leaves that to others and waits for them."""
    current, main = waits.by_thread(), threading.main_thread().ident or 0
    if main in current:
        return current[main].began
    frame = sys._current_frames().get(main)
    if frame is None or module_of(frame) in ("threading", "selectors"):
        return min((wait.began for wait in current.values()), default=None)
    return None


def _lines() -> tuple[str, ...]:
    """The main thread's line, and then those of the threads that matter."""
    current, main = waits.by_thread(), threading.main_thread().ident
    first, others, idle = "has no main thread", [], 0
    for thread in threads.survey():
        place = source_line(thread.frame)
        if wait := current.get(thread.ident or 0):
            more = f" and {len(wait.requests) - 1:,} more" if len(wait.requests) > 1 else ""
            line = f"waiting in {wait.name_call(wait.requests[0])}{more}, at {wait.place or place}"
        elif thread.ident == main:
            deed = "waiting for a thread" if thread.state is State.PARKED else "running"
            line = f"{deed} at {place}"
        else:
            line = f"might still help, running at {place}"
        if thread.ident == main:
            first = line
        elif wait or thread.state is State.WORKING:
            others.append(f"thread {thread.name!r}: {line}")
        else:
            idle += not thread.name.startswith("roundel")
    others.sort()
    if len(others) > _MOST_THREADS:
        others[_MOST_THREADS:] = [f"{len(others) - _MOST_THREADS} more threads are not idle"]
    if idle:
        others.append(f"{idle} idle thread{'s' * (idle > 1)}")
    return first, *others
