"""`Request`, `Prequest` and `Grequest`, and the families of waits and tests."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, Self

from ....engine import native
from ....launch.join.world import current_job
from ....runtime.calls import Mode
from ....runtime.messages import Flag
from ....runtime.supervisor import detach
from ..base.constants import ERR_IN_STATUS, ERR_REQUEST, SUCCESS, UNDEFINED
from ..base.errors import Error, error
from ..base.handles import Handle, integers
from .extras import Extra, Generalised, Partitioned, idle_request
from .status import Status

Statuses = list[Status] | None


class Request(native.RequestHandle, Handle[Any], null="REQUEST_NULL", invalid=ERR_REQUEST):
    """A handle on a request of the engine, which has `Wait`, `Waitall` and their lower case."""

    def __new__(cls, request: Request | None = None) -> Self:
        return Handle.__new__(cls, request)

    def toint(self) -> int:
        if self and native.extra_of(self._impl) is None:
            native.set_extra(self._impl, Extra())
        return super().toint()

    def _finish(self, status: Status | None) -> Any:
        """Wait, and leave the request null or inactive, even if it has failed."""
        request, extra = self._impl, native.extra_of(self._impl)
        if extra is None or not native.is_outstanding(self):
            return native.collect(self, status)
        try:
            return extra.outcome(native.collect(self, status), status)
        finally:
            if not isinstance(request, native.Repeatable):
                self._of(request)._forget()
                extra.free()

    @classmethod
    def _finish_each(cls, requests: Sequence[Request], statuses: Statuses) -> list[Any]:
        return _each(_checked(requests), statuses, Request._finish)

    @classmethod
    def _let_go(cls, requests: Sequence[Request]) -> None:
        """After `Waitall` has raised, the others write their buffers only in a later wait."""
        for request in requests:
            if isinstance(request, Request) and native.is_outstanding(request):
                detach(request._impl)

    def _look(self, status: Status | None) -> None:
        """`_finish` for a request that has ended, but leave it active."""
        result, extra = native.report(self, status), native.extra_of(self._impl)
        if extra and native.is_outstanding(self):
            extra.outcome(result, status)

    def _ended(self) -> bool:
        return not native.is_outstanding(self) or native.wait_any((self._impl,), 0) == 0

    def Test(self, status: Status | None = None) -> bool:
        return polled(self._ended()) and self.Wait(status)

    def Get_status(self, status: Status | None = None) -> bool:
        if ended := polled(self._ended()):
            self._look(status)
        return ended

    def test(self, status: Status | None = None) -> tuple[bool, Any]:
        return (True, self._finish(status)) if polled(self._ended()) else (False, None)

    def Cancel(self) -> None:
        """Only a receive can be cancelled. Anything else simply completes."""
        self._impl.wait  # noqa: B018 - refuses a null handle
        (native.extra_of(self._impl) or Extra()).cancel(self._impl)

    def Free(self) -> None:
        extra = native.extra_of(self._impl)
        self._check_freeable()
        self._forget()
        if extra:
            extra.free()

    @classmethod
    def Waitany(cls, requests: Sequence[Request], status: Status | None = None) -> int:
        return _any(requests, status, Request._finish, wait=True)[0]

    @classmethod
    def Testany(cls, requests: Sequence[Request], status: Status | None = None) -> tuple[int, bool]:
        return _any(requests, status, Request._finish)[:2]

    @classmethod
    def Get_status_any(
        cls, requests: Sequence[Request], status: Status | None = None
    ) -> tuple[int, bool]:
        return _any(requests, status, Request._look)[:2]

    @classmethod
    def waitany(cls, requests: Sequence[Request], status: Status | None = None) -> tuple[int, Any]:
        return _any(requests, status, Request._finish, wait=True)[::2]

    @classmethod
    def testany(
        cls, requests: Sequence[Request], status: Status | None = None
    ) -> tuple[int, bool, Any]:
        return _any(requests, status, Request._finish)

    @classmethod
    def Testall(cls, requests: Sequence[Request], statuses: Statuses = None) -> bool:
        return _all(requests, statuses, Request._finish) is not None

    @classmethod
    def Get_status_all(cls, requests: Sequence[Request], statuses: Statuses = None) -> bool:
        return _all(requests, statuses, Request._look) is not None

    @classmethod
    def testall(
        cls, requests: Sequence[Request], statuses: Statuses = None
    ) -> tuple[bool, list[Any] | None]:
        results = _all(requests, statuses, Request._finish)
        return results is not None, results

    @classmethod
    def Waitsome(cls, requests: Sequence[Request], statuses: Statuses = None) -> list[int] | None:
        return _some(requests, statuses, Request._finish, wait=True)[0]

    @classmethod
    def Testsome(cls, requests: Sequence[Request], statuses: Statuses = None) -> list[int] | None:
        return _some(requests, statuses, Request._finish)[0]

    @classmethod
    def Get_status_some(
        cls, requests: Sequence[Request], statuses: Statuses = None
    ) -> list[int] | None:
        return _some(requests, statuses, Request._look)[0]

    @classmethod
    def waitsome(cls, requests: Sequence[Request], statuses: Statuses = None) -> Some:
        return _some(requests, statuses, Request._finish, wait=True)

    @classmethod
    def testsome(cls, requests: Sequence[Request], statuses: Statuses = None) -> Some:
        return _some(requests, statuses, Request._finish)

    cancel = Cancel
    get_status = Get_status
    get_status_any = Get_status_any
    get_status_all = Get_status_all
    get_status_some = Get_status_some

    @classmethod
    def _narrowed(cls, impl: Any) -> Any:
        kinds = (Grequest, Prequest) if cls is Request else ()
        return next((kind for kind in kinds if kind._suits(impl)), cls)._of(impl)


class Prequest(native.PersistentHandle, Request):
    def __new__(cls, request: Request | None = None) -> Self:
        return Handle.__new__(cls, request)

    @classmethod
    def _suits(cls, impl: Any) -> bool:
        return isinstance(impl, native.Repeatable)

    def _start(self) -> None:
        """`Start` for a request that has an extra, or that can't start."""
        start = getattr(self._impl, "start", None)
        if start is None or native.is_outstanding(self):
            raise error(ERR_REQUEST, "only a persistent request that is not active can start")
        native.extra_of(start()).started(self._impl)

    @classmethod
    def Startall(cls, requests: list[Prequest]) -> None:
        for request in _checked(requests):
            Prequest.Start(
                request if isinstance(request, Prequest) else Prequest._of(request._impl)
            )

    def Pready(self, partition: int) -> None:
        self.Pready_list([partition])

    def Pready_range(self, partition_low: int, partition_high: int) -> None:
        self.Pready_list(range(partition_low, partition_high + 1))

    def Pready_list(self, partitions: Sequence[int]) -> None:
        if not isinstance(extra := native.extra_of(self._impl), Partitioned):
            raise error(ERR_REQUEST, "this request is not from Psend_init")
        extra.mark_ready(self._impl, integers(partitions))

    def Parrived(self, partition: int) -> bool:
        """The partitions arrive together."""
        return self.Get_status()


class Grequest(Request):
    @classmethod
    def _suits(cls, impl: Any) -> bool:
        return isinstance(native.extra_of(impl), Generalised)

    @classmethod
    def Start(
        cls,
        query_fn: Callable[..., None] | None = None,
        free_fn: Callable[..., None] | None = None,
        cancel_fn: Callable[..., None] | None = None,
        args: tuple[Any, ...] | None = None,
        kwargs: dict[str, Any] | None = None,
    ) -> Self:
        def bound(function: Callable[..., None] | None) -> Callable[..., None] | None:
            return function and (lambda *first: function(*first, *(args or ()), **(kwargs or {})))

        callbacks = {"query": bound(query_fn), "free": bound(free_fn), "cancel": bound(cancel_fn)}
        return cls._of(idle_request(Generalised(dict(callbacks)), Flag.GATED))

    def Complete(self) -> None:
        self.complete()

    def complete(self, obj: Any = None) -> None:
        if not isinstance(extra := native.extra_of(self._impl), Generalised):
            raise error(ERR_REQUEST, "this request is not from Grequest.Start")
        extra.result = obj
        native.release(self._impl)


REQUEST_NULL = Request._predefine("REQUEST_NULL")
HANDLES = {Mode.BLOCKING: None, Mode.NONBLOCKING: Request, Mode.PERSISTENT: Prequest}

Action = Callable[[Request, Status | None], Any]
Some = tuple[list[int] | None, list[Any] | None]


def polled(found: bool) -> bool:
    """Programs poll in loops. With more ranks than cores, the rank they wait for needs this one."""
    if not found and (job := current_job()) and job.cluster.crowded:
        os.sched_yield()
    return found


def _checked(requests: Sequence[Request]) -> list[Request]:
    checked = list(requests)
    for request in checked:
        if not isinstance(request, Request):
            raise TypeError(f"expected an MPI.Request, not {request!r}")
    return checked


def _active(requests: list[Request], wait: bool) -> list[int]:
    indices = [at for at, request in enumerate(requests) if native.is_outstanding(request)]
    if wait and indices:
        native.wait_any(tuple(requests[at]._impl for at in indices), None)
    return indices


def _any(
    requests: Sequence[Request], status: Status | None, action: Action, wait: bool = False
) -> tuple[int, bool, Any]:
    requests = _checked(requests)
    indices = _active(requests, wait)
    for at in indices:
        if requests[at]._ended():
            return at, True, action(requests[at], status)
    if not indices:
        action(REQUEST_NULL, status)
    return UNDEFINED, polled(not indices), None


def _some(
    requests: Sequence[Request], statuses: Statuses, action: Action, wait: bool = False
) -> Some:
    requests = _checked(requests)
    indices = _active(requests, wait)
    if not indices:
        return None, None
    indices = [at for at in indices if requests[at]._ended()]
    polled(bool(indices))
    return indices, _each([requests[at] for at in indices], statuses, action)


def _all(requests: Sequence[Request], statuses: Statuses, action: Action) -> list[Any] | None:
    requests = _checked(requests)
    return _each(requests, statuses, action) if polled(all(map(Request._ended, requests))) else None


def _each(requests: list[Request], statuses: Statuses, action: Action) -> list[Any]:
    """One request's error leaves the others to complete, and shows in its status."""
    if statuses is not None and len(statuses) < len(requests):
        statuses = statuses if isinstance(statuses, list) else list(statuses)
        statuses += [Status() for _ in requests[len(statuses) :]]
    results, failure = [], None
    for at, request in enumerate(requests):
        status, code = None if statuses is None else statuses[at], SUCCESS
        try:
            results.append(action(request, status))
        except Error as found:
            failure, code = failure or found, found.Get_error_code()
        if status is not None:
            status.Set_error(code)
    if failure is not None:
        raise error(ERR_IN_STATUS, str(failure), type(failure))
    return results
