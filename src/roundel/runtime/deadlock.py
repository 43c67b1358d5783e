"""Find ranks that wait for each other, among those on this machine.

A rank posts what it waits for while each of its threads is blocked in Roundel or is no help
(`threads.py`). On each tick it reads all its packets, and renews a pulse that says from when until
when nothing has happened to it. It is *still* at any moment in between. Nothing is in flight
between ranks that are still at one moment, so their posts are true together. Every other rank,
whether busy, slow, stopped or on another machine, is assumed to help.

One of the still ranks is the judge for all, so the others' work doesn't grow with their number.
"""

from __future__ import annotations

import marshal
import math
import signal
import struct
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from ..engine.native import is_running
from ..engine.segment import Life, Notice
from ..host.threads import is_asleep, processor_time
from . import threads, waits
from .attachment import Attachment
from .stalls import STALLED_AFTER
from .threads import State
from .wait_graph import Post, Verdict, post_of, stuck_ranks, verdict_on
from .waits import Wait

_LOOK_AFTER = 0.2
_POST_AFTER = 0.05
_POST_LATER_BY = 20e-6
"""For each running request, so that writing a post takes a small part of a wait."""
_JUDGE_EVERY = 0.25
_LOOK_BACK = 0.25
"""How long ago the moment lies that is judged. Every blocked rank should have beaten since."""
_MEET_WITHIN = 2.0
_TERM = 0.6
"""Seconds after which a judge that has stopped judging is replaced."""
_JUDGE = struct.Struct("qd")  # its rank, and the end of its term
_PULSE = struct.Struct("ddQ")  # since, until, the latest wait's serial number


class Look(NamedTuple):
    """What stays the same for as long as nothing happens to a blocked rank."""

    activity: int
    running: int
    serials: tuple[int, ...]
    sleepers: dict[int, int | None]
    """The threads that are no help, by native id. A parked one has the time that it has run."""


class Detector:
    def __init__(self, job: Attachment) -> None:
        self._job = job
        self.meetings: set[int] = set()
        """The identities of the groups on which `shrink()` is at work."""
        self._lock = threading.RLock()  # a signal handler may wait while its thread holds this
        self._look: Look | None = None
        self._has_posted = self._is_judge = False
        self._since = self._judged_at = 0.0
        self._finished_by: dict[int, float] = {}
        self._acquitted: dict[int, float] = {}
        self._accused: dict[int, float] = {}

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.resign()

    def check(self, wait: Wait, waited: float) -> Verdict | None:
        """Do a tick's work. Returns the deadlock that `wait` is part of, if any."""
        if waited < _LOOK_AFTER:
            return None
        with self._lock, suppress(OSError):  # with no memory for a notice, nothing is detected
            if not self._beat():
                self.resign()
            elif time.monotonic() >= self._judged_at + _JUDGE_EVERY:
                self._judge()
        return self.verdict(wait)

    def resign(self) -> None:
        """Let another rank be the judge, if this one is."""
        if self._is_judge:
            self._is_judge = False
            with suppress(OSError):
                self._job.segment.post(0, Notice.JUDGE, b"")

    def verdict(self, wait: Wait) -> Verdict | None:
        rank = self._job.rank
        notice = self._job.read(rank, Notice.VERDICT)
        verdict = Verdict(*marshal.loads(notice)) if notice else None
        return verdict if verdict and wait.serial in verdict.serials[rank] else None

    def leave(self, verdict: Verdict) -> None:
        """Having given up, let the others do so too. Our next message would else end their waits,
        and some ranks would get the error and some not."""
        with self._lock, suppress(OSError):
            self._look = None
            self._job.post(Notice.PULSE, b"")
        deadline = time.monotonic() + _MEET_WITHIN
        for rank, serials in verdict.serials.items():
            while self._pulse(rank)[2] in serials and time.monotonic() < deadline:
                time.sleep(0.01)

    def _beat(self) -> bool:
        until, job = time.monotonic(), self._job
        own = {t: wait for t, wait in waits.by_thread().items() if wait.endless_in is job}
        look = self._look_at(own)
        if look is None or look != self._look:
            self._look, self._since, self._has_posted = look, time.monotonic(), False
            return False
        if not self._has_posted:
            if until < self._since + _POST_AFTER + look.running * _POST_LATER_BY:
                return False
            if not all(is_asleep(native_id) for native_id in look.sleepers):
                return False
            post = post_of(list(own.values()), job.engine.needs(), self.meetings)
            if look != self._look_at(own):
                return False
            job.post(Notice.WAITS, marshal.dumps((self._since, tuple(post))))
            self._has_posted = True
        job.post(Notice.PULSE, _PULSE.pack(self._since, until, max(look.serials)))
        return True

    def _look_at(self, own: dict[int, Wait]) -> Look | None:
        """None if this rank may yet act by itself."""
        activity, busy, running = self._job.engine.condition()
        if busy or not own or _an_alarm_is_near():
            return None
        sleepers, serials = {}, []
        for thread in threads.survey():
            if thread.state is State.BLOCKED and (wait := own.get(thread.ident or 0)):
                if not all(map(is_running, wait.requests)):
                    return None
                serials.append(wait.serial)
            elif thread.state is State.PARKED and thread.native_id and thread.ident not in own:
                sleepers[thread.native_id] = processor_time(thread.native_id)
            elif thread.state is State.HARMLESS and thread.native_id:
                sleepers[thread.native_id] = None
            elif thread.state is not State.SERVING:  # on a busy machine it is seldom seen asleep
                return None
        return Look(activity, running, tuple(serials), sleepers) if serials else None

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
                posts[rank] = Post()
            elif notice := self._job.read(rank, Notice.WAITS):
                posted_at, post = marshal.loads(notice)
                if posted_at == since:  # else the rank has moved on meanwhile
                    posts[rank] = Post(*post)
        return posts

    def _take_office(self) -> bool:
        """Two ranks may do so at once, and then agree."""
        segment, rank, now = self._job.segment, self._job.rank, time.monotonic()
        notice = segment.read(0, Notice.JUDGE)
        judge, until = _JUDGE.unpack(notice) if notice else (rank, 0.0)
        self._is_judge = bool(judge == rank or until < now)
        if self._is_judge:
            segment.post(0, Notice.JUDGE, _JUDGE.pack(rank, now + _TERM))
        return self._is_judge

    def _judge(self) -> None:
        moment = time.monotonic() - _LOOK_BACK
        if self._since > moment or not self._take_office():
            return
        self._judged_at = time.monotonic()
        still = self._still_since(moment)
        if still == self._acquitted:
            return
        posts = self._posts(still)
        stuck = stuck_ranks(posts)
        if not any(posts[rank].threads for rank in stuck):
            self._acquitted = {rank: still[rank] for rank in posts}
            return
        verdict = verdict_on(stuck, posts)
        first_look = not self._accused or any(still.get(r) != t for r, t in self._accused.items())
        self._accused = {rank: still[rank] for rank in stuck}
        if first_look and verdict.lost is None:
            return  # ranks that blocked a little later should get the same error
        for rank in stuck:
            self._job.post(Notice.VERDICT, marshal.dumps(tuple(verdict)), rank)


def _an_alarm_is_near() -> bool:
    """Whether a handler is about to run, which may be the program's way out.

    A timer that repeats is a ticker's or a profiler's, and one that is far off is a watchdog's.
    """
    left, interval = signal.getitimer(signal.ITIMER_REAL)
    return 0 < left < STALLED_AFTER and not interval and callable(signal.getsignal(signal.SIGALRM))
