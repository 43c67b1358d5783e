"""Look after waits that last, failures and the background thread. The engine calls these."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..engine.native import Request, abort, fault_of, group_of, is_running
from ..engine.native import detach as try_to_detach
from ..errors import DeadlockError, RoundelError, name_ranks
from ..host.threads import end_if_left_behind
from . import faults, remarks
from .arrays import Array
from .attachment import Attachment, Roster, jobs
from .deadlock import Detector
from .faults import Code
from .outlines import outline_of
from .stalls import REPORT_FROM
from .wait_graph import Verdict
from .waits import waiting
from .warning import warn

TICK = 0.1
"""Seconds between looks at signals, time limits and the other ranks."""

_STALLED_AFTER = 2.0
"""Seconds without progress that end a request which can't let go of the caller's arrays."""

_VAIN_AFTER, _VAIN_POLLS = 5.0, 3
"""Seconds and polls for a message from a rank that has left, before that gets a warning."""


class Supervisor:
    def __init__(self, job: Attachment) -> None:
        self._job = job
        self.on_tick: Callable[[tuple[Request, ...], float], None] = lambda requests, waited: None
        """Is called during each wait with no time-out of its own, and may abort its requests."""
        self.on_poll: Callable[[Request], None] = lambda request: None
        """The same for polls, and for waits with a time-out of their own, about once a tick."""
        self._detector = Detector(job)
        self._thread: threading.Thread | None = None
        self._thread_lock = threading.Lock()

    def wait(self, requests: tuple[Request, ...], timeout: float | None, waited: float) -> None:
        """The one loop of every wait that lasts. `waited` seconds of it have passed.

        It returns once any of `requests` has ended, or the caller's own `timeout` has passed. What
        it raises ends the requests.
        """
        limit = group_of(requests[0]).timeout if timeout is None else timeout
        began = time.monotonic() - waited
        awaited_jobs = {group_of(request).job for request in requests} - {self._job}
        endless_in = self._job if timeout is None and not awaited_jobs else None
        with waiting(requests, faults.name_call, began, endless_in) as wait, self._detector:
            while all(map(is_running, requests)):
                waited = time.monotonic() - began
                if limit is not None and waited >= limit:
                    if timeout is None:
                        self._end_overdue(requests, limit)
                    return
                if verdict := self._detector.check(wait, waited):
                    self._release(requests, verdict)
                    return
                if timeout is None:
                    self.on_tick(requests, waited)
                elif waited >= TICK:
                    self.on_poll(requests[0])
                report_stall(waited)
                pause = self._serve_others(awaited_jobs)
                left = pause if limit is None else min(pause, limit - waited)
                left = self._job.wait_nudging(requests, left)
                self._job.engine.wait_any(requests, left, waited > 0)
            # Another rank may have found the deadlock first, and left.
            if any(map(fault_of, requests)) and (verdict := self._detector.verdict(wait)):
                self._release(requests, verdict)

    def time_out(self, request: Request, timeout: float) -> TimeoutError | None:
        """The error for a wait that its caller's limit has ended, unless the request has too."""
        text = self.lateness(request, timeout)
        detach(request)
        return TimeoutError(text) if is_running(request) else None

    @contextmanager
    def meeting(self, group: Roster) -> Iterator[None]:
        """Mark the waits on `group` as those of `shrink()`."""
        self._detector.meetings.add(group.identity)
        try:
            yield
        finally:
            self._detector.meetings.discard(group.identity)

    def overdue(self, request: Request, waited: float) -> None:
        """End a request that is being polled, if its group's time limit has passed."""
        limit = group_of(request).timeout
        if limit is not None and waited >= limit:
            self._end_overdue((request,), limit)

    def lateness(self, request: Request, limit: float) -> str:
        """Say what has not ended within `limit` seconds, and for want of whom."""
        late = self._late_ranks(request)
        text = f"waited {limit:g} s in {faults.name_call(request)}"
        if late:
            text += f": {name_ranks(late)} {'has' if len(late) == 1 else 'have'} not arrived"
        return text

    def failure(self, request: Request) -> BaseException:
        """The exception for a request that the engine has aborted."""
        fault = fault_of(request)
        assert fault is not None
        self.see_to_backlog()
        return faults.error_for(faults.Fault(*fault), request)

    def remarked(self, request: Request, ours: int, theirs: int, sender: int, failed: bool) -> None:
        """A request has ended, and one of its messages came with a remark unlike its own."""
        call = faults.name_call(request).partition("(")[0]  # the same words each time
        remarks.judge(theirs, ours, group_of(request).rank_name(sender), call, failed)

    def desertion(self) -> None:
        """Comes before a thread gets the error of a request that a rank has walked away from."""
        if not self._job.has_lost_a_rank():
            end_if_left_behind()

    def polled_in_vain(self, request: Request, sender: int) -> None:
        """Warn once for each sender. It is no error, as the program may only be looking."""
        group = group_of(request)
        is_due, polls = count_vain_poll(group.vain_polls.get(sender))
        group.vain_polls = {**group.vain_polls, sender: polls}
        if not is_due:
            return
        text = f"rank {self._job.rank} keeps polling {faults.name_call(request)}, but "
        text += f"{faults.absence(sender, group)}, so no message can come"
        warn(text)

    def reduce(
        self, request: Request, function: Callable[[Array, Array], Array], a: Array, b: Array
    ) -> Array | None:
        """Apply a Python operator. Its exception goes to the request's owner."""
        try:
            return function(a, b)
        except Exception as error:
            text = f"{type(error).__name__}: {error}"
            abort(request, Code.OPERATOR_FAILED, _fault_text(text), -1, error)
            return None

    def start_background(self) -> None:
        with self._thread_lock:
            if self._thread is None and self._job.background:
                thread = threading.Thread(target=self._serve, name="roundel", daemon=True)
                thread.start()
                self._thread = thread

    def stop_background(self, wait: bool) -> None:
        self._job.engine.stop_serving()
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join(None if wait else TICK)  # it may be inside a slow operator

    def see_to_backlog(self) -> None:
        """See that notes which found no room get out, even if this rank makes no more calls."""
        if not self._job.ended and self._job.engine.has_backlog():
            self.start_background()

    def _serve(self) -> None:
        with self._thread_lock:
            if self._thread is not threading.current_thread():
                return  # Ctrl-C cut its start short, so nobody knows of it
        while True:
            try:
                return self._job.engine.serve()
            except BaseException:  # from an operator, whose request has failed with it
                continue

    def _release(self, requests: tuple[Request, ...], verdict: Verdict) -> None:
        if verdict.lost is None:
            error = self._end(requests, Code.DEADLOCKED, DeadlockError(verdict.text))
            self._detector.leave(verdict)
            raise error
        for request in requests:
            abort(request, Code.GONE, b"", verdict.lost)
        self._detector.leave(verdict)

    def _serve_others(self, awaited: set[Attachment]) -> float:
        """Poll the other jobs that are waited for or have no thread. Gives the time to the next."""
        others = set(awaited)
        if threading.current_thread() is threading.main_thread():  # else MPI may forbid it
            others |= {job for job in list(jobs) if not (job.background or job.ended)} - {self._job}
        for job in others:
            job.engine.wait_any((), 0, True)
        busy = any(job.engine.condition()[2] for job in others)
        return TICK / 1000 if awaited else TICK / 100 if busy else TICK

    def _end_overdue(self, requests: tuple[Request, ...], limit: float) -> None:
        text = self.lateness(requests[0], limit)
        if not all(map(is_running, requests)):  # a peer's time-out came first, and says more
            return
        error = self._end(requests, Code.TIMED_OUT, TimeoutError(text))
        if any(map(fault_of, requests)):  # else it finished at the last moment
            raise error

    def _late_ranks(self, request: Request) -> set[int]:
        job, call = self._job, outline_of(request)
        group: Roster = group_of(request)
        awaited = {peer for other, peer in job.engine.needs() if other is request and peer >= 0}
        if call is None or call.run or not call.is_collective:
            return awaited
        late = set()
        for rank in group.members:
            local_rank = job.cluster.local_ranks[rank]
            made = job.segment.calls_made(local_rank, group.identity) if local_rank >= 0 else None
            unknown = made is None and (rank in awaited or (local_rank >= 0 and call.number == 0))
            if unknown or (made is not None and made <= call.number):
                late.add(rank)
        return late - {job.rank} or awaited

    def _end(self, requests: tuple[Request, ...], code: Code, error: Exception) -> Exception:
        for request in requests:
            abort(request, code, _fault_text(str(error)))
            while is_running(request):  # an operator or MPI still has its arrays
                group_of(request).job.engine.wait_any((request,), TICK, True)
        self.see_to_backlog()
        return error


class Retired:
    """Stands in for the supervisor of a job that has ended."""

    def failure(self, request: Request) -> BaseException:
        return RoundelError(faults.JOB_ENDED)

    def wait(self, requests: tuple[Request, ...], timeout: float | None, waited: float) -> None:
        self.desertion()
        raise self.failure(requests[0])

    def desertion(self) -> None:
        end_if_left_behind()

    def see_to_backlog(self) -> None:
        pass

    def on_poll(self, request: Request) -> None:
        pass


def count_vain_poll(before: tuple[float, int] | None) -> tuple[bool, tuple[float, int]]:
    """Whether this is the one poll that gets a warning, and what to pass for the next."""
    now = time.monotonic()
    since, polls = before or (now, 0)
    is_due = now - since >= _VAIN_AFTER and polls >= _VAIN_POLLS
    return is_due, (math.inf if is_due else since, polls + 1)


def report_stall(waited: float) -> None:
    """Take part in the report of a stall. Of this process's jobs, that is the largest one's."""
    if waited < REPORT_FROM:
        return
    job = max((job for job in list(jobs) if not job.ended), key=_extent, default=None)
    if job and job.size == job.segment.layout.ranks and job.reporter.is_due():
        job.reporter.check(job.engine.lives(), job.engine.condition()[1])


def _extent(job: Attachment) -> tuple[int, float]:
    return job.size, -job.joined_at


def detach(request: Request) -> None:
    """Let a request go on in memory of its own. Its result reaches `out` at the next wait."""
    engine, activity, deadline = group_of(request).job.engine, -1, 0.0
    while not try_to_detach(request) and is_running(
        request
    ):  # MPI has its arrays, or memory is short
        if activity != (activity := engine.condition()[0]):
            deadline = time.monotonic() + _STALLED_AFTER
        elif time.monotonic() >= deadline:
            abort(request, Code.GAVE_UP, b"TimeoutError")
        engine.wait_any((request,), 0.001, False)


def _fault_text(text: str) -> bytes:
    return text.replace("\0", " ").encode(errors="replace")
