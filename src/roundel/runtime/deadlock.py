"""Find ranks that wait for each other, among those on this machine.

A rank whose threads are all blocked in Roundel posts what it waits for. On each tick it reads all
its packets, and renews a pulse that says from when until when nothing has happened to it. It is
*still* at any moment in between. Nothing is in flight between ranks that are still at one moment,
so their posts are true together. Every other rank, whether busy, slow, stopped or on another
machine, is assumed to help.

Ranks that wait in `shrink()` stay there. The others are released, so that they can join them.
"""

from __future__ import annotations

import itertools
import marshal
import math
import struct
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import NamedTuple

from ..engine.native import Request, call_of, group_of, is_running
from ..engine.segment import Life, Notice
from .attachment import Attachment
from .faults import name_call, name_ranks

_POST_AFTER = 0.25
_JUDGE_EVERY = 0.25
_LOOK_BACK = 0.25
"""How long ago the moment lies that is judged. Every blocked rank should have beaten since."""
_MEET_WITHIN = 0.5
_PULSE = struct.Struct("ddQ")  # since, until, the latest wait's serial number
_ANY, _NO_PEER = -1, -2
_MOST_LINES = 12

Key = tuple[int, ...]
"""Names an operation: the same on all ranks for a collective."""


class Wait(NamedTuple):
    serial: int
    requests: tuple[Request, ...]


class Post(NamedTuple):
    """What a blocked rank shows."""

    threads: list[tuple[int, str, list[Key]]]
    """For each wait: its serial number, its call, and the operations of which any would end it."""
    needs: dict[Key, list[list[int]]]
    """For each running operation: what it needs next, each from any one of some ranks."""
    shrinking: dict[int, list[int]]
    """For each wait inside `shrink()`, by serial number: the members that have ended."""


class Verdict(NamedTuple):
    text: str
    serials: dict[int, list[int]]
    """The waits to end, by rank."""
    lost: int | None
    """The rank whose end led to this, by sending some ranks into `shrink()` and others not."""


class Detector:
    def __init__(self, job: Attachment) -> None:
        self._job = job
        self.helper: int | None = None
        """The background thread, which starts nothing by itself."""
        self.meetings: set[int] = set()
        """The identities of the groups on which `shrink()` is at work."""
        self._waits: dict[int, Wait] = {}
        self._serials = itertools.count(1)
        self._lock = threading.Lock()
        self._posted: tuple[int, int] | None = None
        self._since = self._judged_at = 0.0
        self._finished_by: dict[int, float] = {}
        self._acquitted: dict[int, float] = {}
        self._accused: dict[int, float] = {}

    @contextmanager
    def waiting(self, requests: tuple[Request, ...], endless: bool) -> Iterator[Wait]:
        """Count this thread as blocked, unless its wait has a time limit of its own."""
        wait = Wait(next(self._serials), requests)
        thread = threading.get_ident()
        try:
            if endless:
                self._waits[thread] = wait
            yield wait
        finally:
            self._waits.pop(thread, None)

    def check(self, wait: Wait, waited: float) -> Verdict | None:
        """Do a tick's work. Returns the deadlock that `wait` is part of, if any."""
        if waited < _POST_AFTER:
            return None
        with self._lock, suppress(OSError):  # with no memory for a notice, nothing is detected
            if self._beat() and time.monotonic() >= self._judged_at + _JUDGE_EVERY:
                self._judge()
        return self.verdict(wait)

    def verdict(self, wait: Wait) -> Verdict | None:
        rank = self._job.rank
        notice = self._job.read(rank, Notice.VERDICT)
        verdict = Verdict(*marshal.loads(notice)) if notice else None
        return verdict if verdict and wait.serial in verdict.serials[rank] else None

    def leave(self, verdict: Verdict) -> None:
        """Having given up, let the others do so too. Our next message would else end their waits,
        and some ranks would get the error and some not."""
        with self._lock, suppress(OSError):
            self._posted = None
            self._job.post(Notice.PULSE, b"")
        deadline = time.monotonic() + _MEET_WITHIN
        for rank, serials in verdict.serials.items():
            while self._pulse(rank)[2] in serials and time.monotonic() < deadline:
                time.sleep(0.01)

    def _beat(self) -> bool:
        until = time.monotonic()
        waits = dict(self._waits)
        activity, busy, rows = self._job.engine.snapshot()
        blocked = all(is_running(request) for wait in waits.values() for request in wait.requests)
        if busy or not waits or not blocked or self._another_thread_works(waits):
            self._posted = None
            return False
        serial = max(wait.serial for wait in waits.values())
        if (activity, serial) != self._posted:
            self._since = time.monotonic()
            post = _post(list(waits.values()), rows, self.meetings)
            self._job.post(Notice.WAITS, marshal.dumps((self._since, tuple(post))))
            self._posted = activity, serial
        self._job.post(Notice.PULSE, _PULSE.pack(self._since, until, serial))
        return True

    def _another_thread_works(self, waits: dict[int, Wait]) -> bool:
        return any(
            thread not in waits and thread != self.helper and not _is_joining(frame)
            for thread, frame in sys._current_frames().items()
        )

    def _pulse(self, rank: int) -> tuple[float, float, int]:
        notice = self._job.read(rank, Notice.PULSE)
        return _PULSE.unpack(notice) if notice else (0.0, 0.0, 0)

    def _still_since(self, moment: float) -> dict[int, float]:
        """The ranks that were still at `moment`. One that has finished stays so for ever."""
        still = {}
        for rank, life in enumerate(self._job.engine.lives()):
            if life == Life.FINISHED:
                since, until = self._finished_by.setdefault(rank, time.monotonic()), math.inf
            else:
                since, until, _ = self._pulse(rank)
            if since <= moment <= until and life <= Life.FINISHED:
                still[rank] = since
        return still

    def _posts(self, still: dict[int, float]) -> dict[int, Post]:
        posts = {}
        for rank, since in still.items():
            if rank in self._finished_by:
                posts[rank] = Post([], {}, {})
            elif notice := self._job.read(rank, Notice.WAITS):
                posted_at, post = marshal.loads(notice)
                if posted_at == since:  # else the rank has moved on meanwhile
                    posts[rank] = Post(*post)
        return posts

    def _judge(self) -> None:
        moment = time.monotonic() - _LOOK_BACK
        if self._since > moment:
            return
        self._judged_at = time.monotonic()
        still = self._still_since(moment)
        if still == self._acquitted:
            return
        posts = self._posts(still)
        stuck = stuck_ranks(posts)
        if self._job.rank not in stuck:
            self._acquitted = {rank: still[rank] for rank in posts}
            return
        verdict = _verdict(stuck, posts, self._job.rank)
        first_look = not self._accused or any(still.get(r) != t for r, t in self._accused.items())
        self._accused = {rank: still[rank] for rank in stuck}
        if first_look and verdict.lost is None:
            return  # ranks that blocked a little later should get the same error
        for rank in stuck:
            self._job.post(Notice.VERDICT, marshal.dumps(tuple(verdict)), rank)


def stuck_ranks(still: dict[int, Post]) -> set[int]:
    """The ranks that no chain of events can set free."""
    stuck = set(still)
    moving: set[tuple[int, Key]] = set()  # operations that may advance while their rank is stuck

    def is_met(need: list[int], key: Key) -> bool:
        return any(peer not in stuck or (peer, key) in moving for peer in need)

    while True:
        known = len(moving) - len(stuck)
        for rank in list(stuck):
            post = still[rank]
            for key, needs in post.needs.items():
                if not needs or any(is_met(need, key) for need in needs):
                    moving.add((rank, key))
            if any(
                all(is_met(need, key) for need in post.needs.get(key, ()))
                for _, _, keys in post.threads
                for key in keys
            ):
                stuck.remove(rank)
        if known == len(moving) - len(stuck):
            return stuck


def _key(request: Request) -> Key:
    _, _, number, run, kind, _, _ = call_of(request) or (b"", 0, 0, 0, 0, 0, 0)
    group = group_of(request)
    return (group.identity, number, run) if kind < 0 else (group.job.rank, id(request))


def _post(waits: list[Wait], rows: list[tuple[Request, int]], meetings: set[int]) -> Post:
    needs: dict[Key, list[list[int]]] = {}
    for request, peers in itertools.groupby(rows, key=lambda row: row[0]):
        group = group_of(request)
        needs[_key(request)] = [
            [group.members[index] for index in group.partners] if peer == _ANY else [peer]
            for peer in {peer for _, peer in peers} - {_NO_PEER}
        ]
    threads = [
        (wait.serial, name_call(wait.requests[0]), [_key(request) for request in wait.requests])
        for wait in waits
    ]
    shrinking = {}
    for wait in waits:
        if (group := group_of(wait.requests[0])).identity in meetings:
            lives = group.job.engine.lives()
            shrinking[wait.serial] = [rank for rank in group.members if lives[rank] != Life.ALIVE]
    return Post(threads, needs, shrinking)


def _verdict(stuck: set[int], posts: dict[int, Post], judge: int) -> Verdict:
    text = _describe(stuck, posts, judge)
    waits = {rank: [serial for serial, _, _ in posts[rank].threads] for rank in stuck}
    others = {rank: [s for s in waits[rank] if s not in posts[rank].shrinking] for rank in stuck}
    if not any(others.values()):
        return Verdict(text, waits, None)
    lost = [rank for each in stuck for ended in posts[each].shrinking.values() for rank in ended]
    return Verdict(text, others, min(lost, default=None))


def _describe(stuck: set[int], still: dict[int, Post], start: int) -> str:
    lines: dict[int, list[str]] = {}
    queue = [start]
    for rank in queue:
        lines[rank] = [] if still[rank].threads else [f"  rank {rank} has ended"]
        for _, call, keys in still[rank].threads:
            peers = {p for key in keys for need in still[rank].needs[key] for p in need} & stuck
            lines[rank].append(f"  rank {rank} waits for {name_ranks(peers)} in {call}")
            queue += sorted(peers.difference(queue))
    shown = [line for rank in sorted(queue[:_MOST_LINES]) for line in lines[rank]]
    if len(stuck) > min(len(queue), _MOST_LINES):
        shown.append(f"  {name_ranks(stuck.difference(queue[:_MOST_LINES]))} can't go on either")
    return "\n".join(["the ranks wait for each other, and none can go on", *shown])


def _is_joining(frame: FrameType) -> bool:
    """Whether a thread waits, with no time limit, for another to end."""
    return (
        frame.f_code.co_filename == threading.__file__
        and frame.f_code.co_name in ("join", "_wait_for_tstate_lock", "_shutdown")
        and frame.f_locals.get("timeout") in (None, -1)
    )
