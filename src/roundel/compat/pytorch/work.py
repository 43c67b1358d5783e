"""What PyTorch gets back from a call: a `Work`, and from that a future."""

from __future__ import annotations

import math
import threading
import time
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import Tensor

from ...runtime.faults import Code
from ...runtime.requests import Request
from ...runtime.supervisor import TICK
from .errors import TimeoutError, for_torch
from .transfer import Transfer

if TYPE_CHECKING:
    from ...runtime.group import Group
    from .membership import Membership

Future = torch.futures.Future[Any]


class Finished(dist.Work):
    """A call that blocked, and went well."""

    __slots__ = ("_results",)
    _results: list[Tensor]

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> BaseException | None:
        return None

    def result(self) -> list[Tensor]:
        return self._results

    def get_future(self) -> Future:
        future = Future()
        future.set_result(self._results)
        return future


class Work(Finished):
    """Requests that run in the background. Whichever thread first sees their end settles it."""

    _futures_lock = threading.Lock()

    def __init__(
        self, owner: Membership, transfer: Transfer, limit: float | None, is_collective: bool
    ) -> None:
        """`limit` takes the place of the group's time limit."""
        super().__init__()
        self.group: Group = transfer.caller._group
        self.requests: list[Request] = transfer.requests
        self.is_collective = is_collective
        self.is_watched = False
        self._owner = owner
        self._transfer: Transfer | None = transfer
        self._results = []
        self._limit = limit
        self._lock = threading.Lock()  # held by the thread that waits for the requests
        self._error: BaseException | None = None
        self._futures: list[Future] = []
        self._wanted_since: float | None = None

    @property
    def running(self) -> tuple[Request, ...]:
        return tuple([request for request in self.requests if request._running])

    def wait(self, timeout: timedelta | None = None) -> bool:
        """After `timeout`, this raises and the call goes on. PyTorch gives 0 for no limit."""
        seconds = timeout.total_seconds() if timeout else 0
        if seconds > 0 and not self._ends_within(seconds) and (running := self.running):
            raise TimeoutError(self.group.job.supervisor.lateness(running[0], seconds))
        self.settle()
        if self._error:
            raise self._error
        return True

    def is_completed(self) -> bool:
        if running := self.running:
            self.group.job.engine.wait_any(running, 0, True)
            if self.is_collective:  # or a loop that polls would outlast the time limit
                self._wanted_since = self._wanted_since or time.monotonic()
                self.check_time()
            if self.running:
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
        return self._results

    def _source_rank(self) -> int:
        self.wait()
        return self.requests[0]._source

    source_rank = _source_rank

    def get_future(self) -> Future:
        # An exception that Python sets is only a value to C++, so DDP would take it for a result.
        # One that a callback raises is a true error.
        ended = Future()
        future = ended.then(self._outcome)
        with self._futures_lock:
            self._futures.append(ended)
        if not self.is_completed():
            self._wanted_since = self._wanted_since or time.monotonic()
            self.watch()
        return future

    def watch(self) -> None:
        """Have this settled at its end, whether or not anybody waits."""
        self.is_watched = True
        self._owner.watcher.watch(self)

    def settle(self) -> None:
        """Wait for the end, note how it went, and complete the futures."""
        with self._lock:
            if transfer := self._transfer:
                self._conclude(transfer)
        with self._futures_lock:
            futures, self._futures = self._futures, []
        for ended in futures:
            ended.set_result(None)
        if transfer and isinstance(self._error, KeyboardInterrupt | SystemExit):
            raise self._error

    def check_time(self) -> None:
        """End the requests if a future, or a caller that polls, has waited for too long."""
        limit = self._limit or self.group.timeout
        if limit and self._wanted_since and time.monotonic() - self._wanted_since >= limit:
            self._time_out(limit)

    def abort(self, code: Code, text: str) -> None:
        for request in self.requests:
            request._abort(code, text.encode(errors="replace"))

    def _conclude(self, transfer: Transfer) -> None:
        try:
            if self._limit and not self._ends_within(self._limit):
                self._time_out(self._limit)
            for request in self.requests:
                request.wait()
            transfer.finish()
        except BaseException as error:
            self._error = for_torch(error)
            self.abort(Code.GAVE_UP, type(error).__name__)
            self._ends_within(math.inf)  # an operator or MPI may still have the tensors
        self._transfer = None
        self._owner.forget(self)

    def _ends_within(self, seconds: float) -> bool:
        deadline, patient = time.monotonic() + seconds, False
        while running := self.running:
            left = deadline - time.monotonic()
            if left <= 0:
                return False
            self.group.job.engine.wait_any(running, min(left, TICK), patient)
            patient = True
        return True

    def _time_out(self, limit: float) -> None:
        if running := self.running:
            self.abort(Code.TIMED_OUT, self.group.job.supervisor.lateness(running[0], limit))

    def _outcome(self, _: Future) -> list[Tensor]:
        if self._error:
            raise self._error
        return self._results
