"""Look after waits that last, failures and the background thread. The engine calls these."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..engine.native import Operation
from ..errors import DeadlockError, RoundelError
from . import faults
from .arrays import Array
from .deadlock import Detector, Verdict
from .faults import Code

if TYPE_CHECKING:
    from .group import Group
    from .job import Job

TICK = 0.1
"""Seconds between looks at signals, time limits and the other ranks."""

_STALLED_AFTER = 2.0
"""Seconds without progress that end a request which can't let go of the caller's arrays."""


class Supervisor:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._detector = Detector(job)
        self._thread: threading.Thread | None = None
        self._thread_lock = threading.Lock()

    def wait(
        self, requests: tuple[Operation, ...], timeout: float | None, waited: float
    ) -> TimeoutError | None:
        """Wait for any of `requests`, of which `waited` seconds have passed.

        What this raises ends the requests. The caller's own `timeout` only ends the wait, and
        that error is returned.
        """
        limit = requests[0]._group.timeout if timeout is None else timeout
        began = time.monotonic() - waited
        with self._detector.waiting(requests, endless=timeout is None) as wait:
            while all(request._running for request in requests):
                waited = time.monotonic() - began
                if limit is not None and waited >= limit:
                    return self._time_out(requests, limit, for_good=timeout is None)
                if verdict := self._detector.check(wait, waited):
                    self._release(requests, verdict)
                    return None
                pause = TICK / 100 if self._job.serve_others() else TICK
                left = pause if limit is None else min(pause, limit - waited)
                self._job.engine.wait_any(requests, left, waited > 0)
            # Another rank may have found the deadlock first, and left.
            if any(request._fault() for request in requests) and (
                verdict := self._detector.verdict(wait)
            ):
                self._release(requests, verdict)
        return None

    @contextmanager
    def meeting(self, group: Group) -> Iterator[None]:
        """Mark the waits on `group` as those of `shrink()`, and close it afterwards."""
        self._detector.meetings.add(group.identity)
        try:
            yield
        finally:
            self._detector.meetings.discard(group.identity)
            group.close()

    def overdue(self, request: Operation, waited: float) -> None:
        """End a request that is being polled, if its group's time limit has passed."""
        limit = request._group.timeout
        if limit is not None and waited >= limit:
            self._time_out((request,), limit, for_good=True)

    def lateness(self, request: Operation, limit: float) -> str:
        """Say what has not ended within `limit` seconds, and for want of whom."""
        late = self._late_ranks(request)
        text = f"waited {limit:g} s in {faults.name_call(request)}"
        if late:
            text += f": {faults.name_ranks(late)} {'has' if len(late) == 1 else 'have'} not arrived"
        return text

    def failure(self, request: Operation) -> BaseException:
        """The exception for a request that the engine has aborted."""
        fault = request._fault()
        assert fault is not None
        self.see_to_backlog()
        if request._error is not None:
            return request._error
        return faults.error_for(faults.Fault(*fault), request)

    def reduce(
        self, request: Operation, function: Callable[[Array, Array], Array], a: Array, b: Array
    ) -> Array | None:
        """Apply a Python operator. Its exception goes to the request's owner."""
        try:
            return function(a, b)
        except Exception as error:
            request._error = error
            text = f"{type(error).__name__}: {error}"
            request._abort(Code.OPERATOR_FAILED, _fault_text(text))
            return None

    def start_background(self) -> None:
        with self._thread_lock:
            if self._thread is None and self._job.background:
                thread = threading.Thread(target=self._serve, name="roundel", daemon=True)
                thread.start()
                self._detector.helper, self._thread = thread.ident, thread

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

    def _release(self, requests: tuple[Operation, ...], verdict: Verdict) -> None:
        if verdict.lost is None:
            error = self._end(requests, Code.DEADLOCKED, DeadlockError(verdict.text))
            self._detector.leave(verdict)
            raise error
        for request in requests:
            request._abort(Code.GONE, b"", verdict.lost)
        self._detector.leave(verdict)

    def _time_out(
        self, requests: tuple[Operation, ...], limit: float, for_good: bool
    ) -> TimeoutError | None:
        text = self.lateness(requests[0], limit)
        if for_good:
            error = self._end(requests, Code.TIMED_OUT, TimeoutError(text))
            if any(request._fault() for request in requests):
                raise error
            return None  # it finished at the last moment, so no peer has been told otherwise
        for request in requests:
            detach(request)
        return TimeoutError(text) if all(request._running for request in requests) else None

    def _late_ranks(self, request: Operation) -> set[int]:
        job, call = self._job, request._call()
        group: Group = request._group
        awaited = {
            peer for other, peer in job.engine.snapshot()[2] if other is request and peer >= 0
        }
        if call is None or call[3] or call[4] >= 0:  # persistent or point-to-point
            return awaited
        late = set()
        for rank in group.members:
            place = job.cluster.places[rank]
            made = job.segment.calls_made(place, group.identity) if place >= 0 else None
            unknown = made is None and (rank in awaited or (place >= 0 and call[2] == 0))
            if unknown or (made is not None and made <= call[2]):
                late.add(rank)
        return late - {job.rank} or awaited

    def _end(self, requests: tuple[Operation, ...], code: Code, error: Exception) -> Exception:
        for request in requests:
            request._abort(code, _fault_text(str(error)))
            while request._running:  # an operator or MPI still has its arrays
                self._job.engine.wait_any((request,), TICK, True)
        self.see_to_backlog()
        return error


class Retired:
    """Stands in for the supervisor of a job that has ended."""

    def failure(self, request: Operation) -> BaseException:
        return RoundelError("the job ended before this request did")

    def wait(self, requests: tuple[Operation, ...], timeout: float | None, waited: float) -> None:
        raise self.failure(requests[0])

    def see_to_backlog(self) -> None:
        pass


def detach(request: Operation) -> None:
    """Let a request go on in memory of its own. Its result reaches `out` at the next wait."""
    engine, activity, deadline = request._group.job.engine, -1, 0.0
    while not request._detach() and request._running:  # MPI has its arrays, or memory is short
        if activity != (activity := engine.snapshot()[0]):
            deadline = time.monotonic() + _STALLED_AFTER
        elif time.monotonic() >= deadline:
            request._abort(Code.GAVE_UP, b"TimeoutError")
        engine.wait_any((request,), 0.001, False)


def _fault_text(text: str) -> bytes:
    return text.replace("\0", " ").encode(errors="replace")
