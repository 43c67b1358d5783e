"""What PyTorch gets back from a call: a `Work`, and from that a future."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from datetime import timedelta

import torch.distributed as dist
from torch import Tensor

from ...engine.native import Request, abort, is_running, status_of, wait_any
from ...errors import RoundelError
from ...runtime.faults import Code
from ...runtime.group import Group
from ...runtime.supervisor import detach
from .compiling import uncompiled
from .errors import TimeoutError, for_torch
from .futures import Future, let_finish, typed_if_half
from .profiling import Event
from .tensors import tensors_in
from .transfer import Transfer


class Finished(dist.Work):
    """A call that blocked, and went well."""

    __slots__ = ("_impl",)
    _impl: object
    """What holds the results. The engine sets it for a call that it remembers."""

    @classmethod
    def of(cls, results: list[Tensor]) -> Finished:
        self = cls()
        self._impl = results
        return self

    @uncompiled
    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> BaseException | None:
        return None

    def result(self) -> list[Tensor]:
        return tensors_in(self._impl)

    @uncompiled
    def get_future(self) -> Future:
        return self.future(is_wanted=True)

    def future(self, is_wanted: bool) -> Future:
        """The time limit runs from when it is wanted."""
        future = Future()
        future.set_result(self.result())
        return let_finish(typed_if_half(future, self.result()))

    def end_with(self, event: Event) -> None:
        event.end()


class Work(Finished):
    """Requests that run in the background. Whichever thread first sees their end settles it."""

    _futures_lock = threading.Lock()

    def __init__(
        self,
        pending: Pending,
        group: Group,
        requests: list[Request],
        is_collective: bool,
        limit: float | None = None,
    ) -> None:
        """`limit` takes the place of the group's time limit."""
        super().__init__()
        self.group, self.requests, self.is_collective = group, requests, is_collective
        self.is_watched = self._is_settled = False
        self.owes_results = False
        """Whether it goes on in copies, which the next barrier must deliver."""
        self._pending, self._limit = pending, limit
        self._impl = None
        self._transfer: Transfer | None = None
        self._lock = threading.Lock()  # held by the thread that waits for the requests
        self._error: BaseException | None = None
        self._futures: list[Future] = []
        self._handed_out: tuple[Future, ...] = ()
        """Those that follow `_futures`. Another thread may be about to complete them."""
        self._wanted_since: float | None = None
        self._event: Event | None = None

    def follow(self, transfer: Transfer, results: list[Tensor] | None) -> None:
        """Finish a transfer at the end. With no `results`, the requests give those."""
        self._transfer, self._impl = transfer, results

    @property
    def running(self) -> tuple[Request, ...]:
        return tuple(filter(is_running, self.requests))

    @uncompiled
    def wait(self, timeout: timedelta | None = None) -> bool:
        """After `timeout`, this raises and the call goes on in copies. 0 means no limit."""
        seconds = timeout.total_seconds() if timeout else 0
        try:
            if seconds > 0 and not self._ends_within(seconds) and (running := self.running):
                raise TimeoutError(self.group.job.supervisor.lateness(running[0], seconds))
        except BaseException:
            self.owes_results = self.is_collective
            for request in self.requests:
                detach(request)
            raise
        self.settle()
        for future in self._handed_out:
            let_finish(future)
        if self._error:
            raise self._error
        return True

    @uncompiled
    def is_completed(self) -> bool:
        if self.running:
            if self.is_collective:  # or a loop that polls would outlast the time limit
                self._wanted_since = self._wanted_since or time.monotonic()
            if not self.poll():
                return False
        if (transfer := self._transfer) and not all(w.is_completed() for w in transfer.earlier):
            return False
        self.settle()
        return True

    def exception(self) -> BaseException | None:
        return self._error if self.is_completed() else None

    def result(self) -> list[Tensor]:
        if not self.is_completed():
            raise RuntimeError("this work has no result yet; wait() for it first")
        self.wait()
        return tensors_in(self._impl)

    def _source_rank(self) -> int:
        self.wait()
        return status_of(self.requests[0])[0]

    source_rank = _source_rank

    def future(self, is_wanted: bool) -> Future:
        # An exception that Python sets is only a value to C++, so DDP would take it for a result.
        # One that a callback raises is a true error.
        ended = Future()
        future = typed_if_half(ended.then(self._outcome), tensors_in(self._impl))
        with self._futures_lock:
            self._futures.append(ended)
            self._handed_out += (future,)
        if self.is_completed():
            return let_finish(future)
        if is_wanted:
            self._wanted_since = self._wanted_since or time.monotonic()
        self.watch()
        return future

    def end_with(self, event: Event) -> None:
        self._event = event
        if self._is_settled:
            event.end()
        else:
            self.watch()

    def watch(self) -> None:
        """Have this settled at its end, whether or not anybody waits."""
        if not self.is_watched:
            self.is_watched = True
            self._pending.watch(self)

    def settle(self) -> None:
        """Wait for the end, note how it went, and complete the futures."""
        with self._lock:
            if concludes := not self._is_settled:
                self._conclude()
        if self._event:
            self._event.end()
        while self._futures:  # one at a time, since the callback of one may wait for the next
            with self._futures_lock:
                first, self._futures = self._futures[:1], self._futures[1:]
            for ended in first:
                ended.set_result(None)
        if concludes and isinstance(self._error, KeyboardInterrupt | SystemExit):
            raise self._error

    def poll(self) -> bool:
        """Whether the requests have ended. They do if they have been wanted for too long."""
        limit = self._limit or self.group.timeout
        waited = time.monotonic() - self._wanted_since if self._wanted_since else 0
        if not self._ends_within(0) and limit and waited >= limit:
            self._time_out(limit)
        return not self.running

    def abort(self, code: Code, text: str) -> None:
        for request in self.requests:
            abort(request, code, text.encode(errors="replace"))

    def _conclude(self) -> None:
        try:
            if self._limit and not self._ends_within(self._limit):
                self._time_out(self._limit)
            results = [request.wait() for request in self.requests]
            if not self.is_collective and any(status_of(each)[3] for each in self.requests):
                raise RoundelError("the receive was cancelled, as its process group ended")
            if self._transfer:
                self._transfer.finish()
                results = [work._impl for work in self._transfer.earlier]
            self._impl = results if self._impl is None else self._impl
        except BaseException as error:
            self._error = for_torch(error)
            self.abort(Code.GAVE_UP, type(error).__name__)
            while running := self.running:  # an operator or MPI may still have the tensors
                wait_any(running, None)
        self._transfer, self._is_settled = None, True
        self._pending.forget(self)

    def _ends_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        return all(
            wait_any((request,), max(deadline - time.monotonic(), 0)) is not None
            for request in self.requests
        )

    def _time_out(self, limit: float) -> None:
        if running := self.running:
            self.abort(Code.TIMED_OUT, self.group.job.supervisor.lateness(running[0], limit))

    def _outcome(self, _: Future) -> list[Tensor]:
        if self._error:
            raise self._error
        return tensors_in(self._impl)


class Pending:
    """Keeps each work until it has ended, even if the caller drops it."""

    def __init__(self, watch: Callable[[Work], None]) -> None:
        self.watch = watch
        self._works: dict[Work, None] = {}
        self._sweep_in = 0

    def add(self, work: Work) -> None:
        self._sweep_in -= 1
        if self._sweep_in <= 0:
            for old in list(self._works):
                if not (old.running or old.is_watched or old.owes_results):
                    self.forget(old)
            self._sweep_in = len(self._works)
        self._works[work] = None

    def forget(self, work: Work) -> None:
        self._works.pop(work, None)
        self._sweep_in -= 1

    def of(self, group: Group) -> list[Work]:
        return [work for work in list(self._works) if work.group is group]
