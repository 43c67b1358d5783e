"""Find ranks that wait for each other, among those on this machine.

A rank whose threads are all blocked in Roundel posts what it waits for, and beats a pulse on
each tick after reading all its packets. The pulse also holds the engine's count of everything
that has happened. A rank is *still* between two readings if it beat twice and that count stayed
the same. Nothing is in flight between still ranks, so their posts are true at one moment.
Every other rank, whether busy, slow, stopped or on another machine, is assumed to help.
"""

from __future__ import annotations

import itertools
import marshal
import struct
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple

from ..engine.native import Operation
from ..engine.segment import Life, Notice
from .faults import name_call, name_ranks

if TYPE_CHECKING:
    from .job import Job

_POST_AFTER = 0.25
_READ_EVERY = 0.35
_PULSE = struct.Struct("QQQ")  # beats, activity, the latest wait's serial number
_ANY, _NO_PEER = -1, -2
_MOST_LINES = 12

Key = tuple[int, ...]
"""Names an operation: the same on all ranks for a collective."""


class Wait(NamedTuple):
    serial: int
    requests: tuple[Operation, ...]


class Post(NamedTuple):
    """What a blocked rank shows."""

    threads: list[tuple[int, str, list[Key]]]
    """For each wait: its serial number, its call, and the operations of which any would end it."""
    needs: dict[Key, list[list[int]]]
    """For each running operation: what it needs next, each from any one of some ranks."""


class Detector:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.helper: int | None = None
        """The background thread, which starts nothing by itself."""
        self._waits: dict[int, Wait] = {}
        self._serials = itertools.count(1)
        self._lock = threading.Lock()
        self._beats = 0
        self._posted: tuple[int, int] | None = None
        self._pulses: dict[int, tuple[int, ...]] = {}
        self._read_at = 0.0

    @contextmanager
    def waiting(self, requests: tuple[Operation, ...], endless: bool) -> Iterator[Wait]:
        """Count this thread as blocked, unless its wait has a time limit of its own."""
        wait = Wait(next(self._serials), requests)
        thread = threading.get_ident()
        try:
            if endless:
                self._waits[thread] = wait
            yield wait
        finally:
            self._waits.pop(thread, None)

    def check(self, wait: Wait, waited: float) -> str | None:
        """Do a tick's work. Returns the description of a deadlock that `wait` is part of."""
        if waited < _POST_AFTER:
            return None
        with self._lock, suppress(OSError):  # with no memory for a notice, nothing is detected
            if self._beat() and time.monotonic() >= self._read_at + _READ_EVERY:
                self._read_at = time.monotonic()
                self._judge(self._still_ranks())
        return self.verdict(wait)

    def verdict(self, wait: Wait) -> str | None:
        notice = self._job.read(self._job.rank, Notice.VERDICT)
        serials, text = marshal.loads(notice) if notice else ((), "")
        return text if wait.serial in serials else None

    def _beat(self) -> bool:
        waits = dict(self._waits)
        activity, busy, rows = self._job.engine.snapshot()
        blocked = all(request._running for wait in waits.values() for request in wait.requests)
        if busy or not waits or not blocked or self._another_thread_works(waits):
            return False
        state = activity, max(wait.serial for wait in waits.values())
        if state != self._posted:
            self._job.post(Notice.PULSE, b"")
            self._job.post(Notice.WAITS, marshal.dumps(tuple(_post(list(waits.values()), rows))))
            self._posted = state
        self._beats += 1
        self._job.post(Notice.PULSE, _PULSE.pack(self._beats, *state))
        return True

    def _another_thread_works(self, waits: dict[int, Wait]) -> bool:
        return any(
            thread not in waits and thread != self.helper and not _is_joining(frame)
            for thread, frame in sys._current_frames().items()
        )

    def _still_ranks(self) -> dict[int, Post]:
        job, before = self._job, self._pulses
        self._pulses, still = {}, {}
        for rank, life in enumerate(job.engine.lives()):
            if life == Life.FINISHED:
                still[rank] = Post([], {})
            elif pulse := job.read(rank, Notice.PULSE):
                beats, *state = self._pulses[rank] = _PULSE.unpack(pulse)
                if rank in before and beats >= before[rank][0] + 2 and state == [*before[rank][1:]]:
                    post = job.read(rank, Notice.WAITS)
                    # The post belongs to this pulse only if the rank hasn't moved on meanwhile.
                    if post and job.read(rank, Notice.PULSE)[8:] == pulse[8:]:
                        still[rank] = Post(*marshal.loads(post))
        return still

    def _judge(self, still: dict[int, Post]) -> None:
        stuck = stuck_ranks(still)
        if self._job.rank in stuck:
            text = _describe(stuck, still, self._job.rank)
            for rank in stuck:
                if serials := [serial for serial, _, _ in still[rank].threads]:
                    self._job.post(Notice.VERDICT, marshal.dumps((serials, text)), rank)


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


def _key(request: Operation) -> Key:
    _, _, number, run, kind, _, _ = request._call() or (b"", 0, 0, 0, 0, 0, 0)
    group = request._group
    return (group.identity, number, run) if kind < 0 else (group.job.rank, id(request))


def _post(waits: list[Wait], rows: list[tuple[Operation, int]]) -> Post:
    needs: dict[Key, list[list[int]]] = {}
    for request, peers in itertools.groupby(rows, key=lambda row: row[0]):
        group = request._group
        needs[_key(request)] = [
            [group.members[index] for index in group.partners] if peer == _ANY else [peer]
            for peer in {peer for _, peer in peers} - {_NO_PEER}
        ]
    threads = [
        (wait.serial, name_call(wait.requests[0]), [_key(request) for request in wait.requests])
        for wait in waits
    ]
    return Post(threads, needs)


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
