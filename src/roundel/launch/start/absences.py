"""End the waits for a rank of a team whose function has ended.

Such a rank stays in the job, so the engine would wait for it for ever. It therefore posts on its
board that it is through with this run, and a rank whose wait lasts looks there.
"""

from __future__ import annotations

import marshal
import math
import threading
import time
from itertools import takewhile
from typing import NamedTuple

from ...engine.native import Request, abort, group_of, is_running
from ...engine.segment import Notice
from ...errors import name_ranks
from ...runtime.faults import Code, name_call
from ...runtime.job import Job
from ...runtime.outlines import is_collective
from ...runtime.supervisor import TICK, count_vain_poll
from ...runtime.warning import warn

_ANY = -1
_PATIENCE = 10.0  # seconds, where a thread or a pending request may yet help


class _Post(NamedTuple):
    serial: int
    time: float
    failure: str | None
    may_help: bool


class Absences:
    def __init__(self, job: Job) -> None:
        self.serial: int | None = None
        """That of the run whose function this rank is in."""
        self.were_noticed = False
        self._job = job
        self._activity = -1
        self._vain_polls: dict[tuple[int, int], tuple[float, int]] = {}  # by run and peer
        job.supervisor.on_tick, job.supervisor.on_poll = self._check, self._check_poll

    def announce(self, serial: int, failure: str | None, *, may_help: bool) -> None:
        """`may_help` says that requests of this rank are still going on in the background."""
        post = serial, time.monotonic(), failure and failure[:1000], may_help
        self._job.post(Notice.RUN, marshal.dumps(post))

    def _check(self, requests: tuple[Request, ...], waited: float) -> None:
        if self.serial is None or waited < TICK / 2:
            return
        engine = self._job.engine
        wanted = {rank for _, ranks in self._needs(requests) for rank in ranks}
        posts = {rank: post for rank in wanted if (post := self._post_of(rank))}
        if not posts:
            return
        # All that they sent before they posted is read now, and may be what we wait for.
        activity, busy, _ = engine.condition()
        is_still, self._activity = activity == self._activity, activity
        for request, ranks in () if busy else self._needs(requests):
            gone = [r for r in ranks if r in posts and _is_final(posts[r], waited, is_still)]
            failed = [rank for rank in gone if posts[rank].failure]
            if failed or (gone and len(gone) == len(ranks)):
                self._end(request, rank := (failed or gone)[0], posts[rank])

    def _check_poll(self, polled: Request) -> None:
        """A collective belongs to its run, and fails. A message may yet come in a later one."""
        if (serial := self.serial) is None or not is_running(polled):
            return
        if is_collective(polled):
            self._check((polled,), math.inf)
            return
        ranks = [rank for _, ranks in self._needs((polled,)) for rank in ranks]
        posts = list(takewhile(bool, map(self._post_of, ranks)))
        if not ranks or len(posts) < len(ranks) or any(post and post.may_help for post in posts):
            return
        key = serial, ranks[0]
        self._vain_polls = {k: v for k, v in self._vain_polls.items() if k[0] == serial}
        is_due, self._vain_polls[key] = count_vain_poll(self._vain_polls.get(key))
        if is_due:
            warn(
                f"rank {self._job.rank} keeps polling {name_call(polled)}, but the function has "
                f"ended on {name_ranks(ranks)}, so it can't end in this run"
            )

    def _needs(self, requests: tuple[Request, ...]) -> list[tuple[Request, list[int]]]:
        """For each step that one of these waits in, the ranks of which any could serve it."""
        rows = self._job.engine.needs()
        awaited = {id(request) for request in requests}
        own = [(request, peer) for request, peer in rows if id(request) in awaited]
        if not own:  # a sendrecv that has received, and whose send is a request of its own
            group = group_of(requests[0])
            own = [(requests[0], peer) for other, peer in rows if group_of(other) is group]
        return [
            (request, [peer] if peer >= 0 else self._senders(request))
            for request, peer in own
            if peer >= _ANY
        ]

    def _senders(self, request: Request) -> list[int]:
        group = group_of(request)
        return [group.members[index] for index in group.partners if index != group.index]

    def _post_of(self, rank: int) -> _Post | None:
        notice = self._job.read(rank, Notice.RUN)
        post = _Post(*marshal.loads(notice)) if notice else None
        return post if post and post.serial == self.serial else None

    def _end(self, request: Request, rank: int, post: _Post) -> None:
        self.were_noticed = True
        reason = post.failure or "has returned from its function"
        self._job.post(Notice.REASON, reason.encode(errors="replace"), rank)
        abort(request, Code.GONE, b"", rank)


def _is_final(post: _Post, waited: float, is_still: bool) -> bool:
    if post.failure or (
        not post.may_help and threading.current_thread() is threading.main_thread()
    ):
        return True
    return is_still and min(waited, time.monotonic() - post.time) > _PATIENCE
