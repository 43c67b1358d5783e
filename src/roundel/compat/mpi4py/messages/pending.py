"""The impls of requests: work that has been started, and what is left to do when it ends."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from ....errors import MismatchError, RoundelError
from ....launch.join.world import current_job
from ....runtime.requests import wait_any
from ..base.constants import ANY_TAG, ERR_ARG, ERR_REQUEST, PROC_NULL
from ..base.errors import call_back, error, mismatch
from .status import NO_ENVELOPE, Envelope, Status

Steps = Sequence[Callable[[], object]]
FROM_NOBODY = (PROC_NULL, ANY_TAG, 0)
_PAUSE = 0.0002
_UNWATCHED = 0.002
"""Seconds of a wait before it is worth looking for a deadlock."""


class Pending:
    """One request of the engine. With none, as for PROC_NULL, it ends as soon as it starts."""

    envelope: Envelope = NO_ENVELOPE
    cancelled = False
    numbered = False
    """Whether the table of handles has this, which is too rare to look up for every request."""
    before: Steps = ()
    after: Steps = ()
    delivered = False
    """Whether `after` has run. Once `Get_status` says so, the buffer is the program's again."""

    def __init__(self, request: Any = None, persistent: bool = False) -> None:
        self.request = request
        self.persistent = persistent
        self.active = not persistent

    def start(self) -> None:
        if self.active or not self.persistent:
            raise error(ERR_REQUEST, "only a persistent request that is not active can start")
        for step in self.before:
            step()
        if self.request is not None:
            self.request.start()
        self.active, self.cancelled, self.delivered = True, False, False

    def awaited(self) -> Any:
        """The engine's request to sleep on while this has not ended, if there is one."""
        return self.request

    def ended(self) -> bool:
        """Make progress, and tell whether `outcome` would return or raise at once."""
        if self.request is None:
            return True
        try:
            return bool(self.request.test())
        except Exception:
            if self.request._running:
                raise
            return True

    def outcome(self, status: Status | None) -> Any:
        """Wait for the end. A receive of an object gives its pickle."""
        if self.request is not None:
            try:
                self.request.wait()
            except MismatchError as found:
                raise mismatch(found) from None
        if self.after and not self.delivered:
            self.delivered = True
            for step in self.after:
                step()
        if status is not None:
            status._fill(self.envelope)

    def retire(self) -> None:
        self.active = False

    def cancel(self) -> None:
        """Only a receive can be cancelled. Anything else simply completes."""

    def free(self) -> None:
        """The engine completes a request that nobody holds."""


class Sending(Pending):
    def outcome(self, status: Status | None) -> None:
        if self.request is not None:
            try:  # noqa: SIM105 - `suppress` would cost as much as the message
                self.request.wait()
            except MismatchError:
                pass  # in MPI only the receiver hears that a message didn't fit
        if status is not None:
            status._fill(NO_ENVELOPE)


class Receiving(Pending):
    def outcome(self, status: Status | None) -> Any:
        request = self.request
        if self.cancelled or request is None:
            self.ended()
            if status is not None:
                status._fill(NO_ENVELOPE if self.cancelled else FROM_NOBODY, self.cancelled)
            return None
        if request._running and _from_anyone(request):
            # `wait` gives up once all other ranks have left, but this one may still send to itself.
            wait_for_any([self])
        try:
            result = request.wait()
        except MismatchError as found:
            raise mismatch(found) from None
        if status is not None:
            source = request._source - request._group.partners.start
            status._fill((source, request._tag, request._received))
        return result

    def cancel(self) -> None:
        if self.request is not None and self.request._cancel():
            self.cancelled = True


class Arrived(Pending):
    """A message that has been received already."""

    def __init__(self, envelope: Envelope, result: object = None) -> None:
        super().__init__()
        self.envelope, self.result = envelope, result

    def outcome(self, status: Status | None) -> Any:
        super().outcome(status)
        return self.result


class Both(Pending):
    """A send and a receive as one."""

    def __init__(self, sending: Pending, receiving: Pending) -> None:
        super().__init__()
        self._sending, self._receiving = sending, receiving

    def awaited(self) -> Any:
        return (self._receiving if self._sending.ended() else self._sending).request

    def ended(self) -> bool:
        return self._sending.ended() and self._receiving.ended()

    def outcome(self, status: Status | None) -> Any:
        self._sending.outcome(None)
        return self._receiving.outcome(status)

    def cancel(self) -> None:
        self._receiving.cancel()


class Partitioned(Pending):
    """A send that goes as one message, once all its partitions are ready."""

    def __init__(self, whole: Pending, partitions: int) -> None:
        super().__init__(whole.request, persistent=True)
        self._whole, self._partitions = whole, partitions
        self._missing: set[int] = set()
        self._lock = threading.Lock()
        self._sent = threading.Event()

    def start(self) -> None:
        if self.active:
            super().start()
        self._missing = set(range(self._partitions))
        self._sent.clear()
        self.active = True
        self.mark_ready(())

    def mark_ready(self, partitions: Sequence[int]) -> None:
        with self._lock:
            if not self._missing.issuperset(partitions):
                raise error(ERR_ARG, f"not all the partitions {list(partitions)} are awaited")
            self._missing.difference_update(partitions)
            if self.active and not self._missing and not self._sent.is_set():
                self._whole.retire()
                self._whole.start()
                self._sent.set()

    def awaited(self) -> Any:
        return self.request if self._sent.is_set() else None

    def ended(self) -> bool:
        return self._sent.is_set() and self._whole.ended()

    def outcome(self, status: Status | None) -> None:
        self._sent.wait()
        self._whole.outcome(status)


class Generalised(Pending):
    """Work of the program's own, which says when it is complete."""

    def __init__(self, callbacks: dict[str, Callable[..., object] | None]) -> None:
        super().__init__()
        self._callbacks = callbacks
        self.complete = threading.Event()
        self.result: object = None

    def ended(self) -> bool:
        return self.complete.is_set()

    def outcome(self, status: Status | None) -> Any:
        self.complete.wait()
        status = Status() if status is None else status
        status._fill(NO_ENVELOPE)
        self._call("query", status)
        return self.result

    def retire(self) -> None:
        super().retire()
        self.free()

    def cancel(self) -> None:
        self._call("cancel", self.ended())

    def free(self) -> None:
        try:
            self._call("free")
        finally:
            self._callbacks = {}

    def _call(self, name: str, *arguments: object) -> None:
        if callback := self._callbacks.get(name):
            call_back(callback, *arguments)


def polled(found: bool) -> bool:
    """Programs poll in loops. With more ranks than cores, the rank they wait for needs this one."""
    if not found and (job := current_job()) and job.cluster.crowded:
        os.sched_yield()
    return found


def _from_anyone(request: Any) -> bool:
    *_, peer, _ = request._call()
    return bool(peer < 0)


def wait_for_any(pending: Sequence[Pending]) -> None:
    """Return once one of these has ended."""
    while not any(each.ended() for each in pending):
        awaited = [each.awaited() for each in pending]
        if None in awaited:  # that one needs another thread of the program
            time.sleep(_PAUSE)
            continue
        awaited[0]._group.job.engine.wait_any(tuple(awaited), _UNWATCHED, False)
        if not all(request._running for request in awaited):
            continue
        try:
            wait_any(awaited)
        except RoundelError as failure:
            if not isinstance(failure, MismatchError):  # its own request reports that
                raise
