"""`Request`, `Prequest` and `Grequest`, and the families of waits and tests."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

from ..base.constants import ERR_IN_STATUS, ERR_REQUEST, SUCCESS, UNDEFINED
from ..base.errors import Error, error
from ..base.handles import Handle, integers
from .pending import Generalised, Partitioned, Pending, polled, wait_for_any
from .pickling import load
from .status import Status

Statuses = list[Status] | None


class Request(Handle[Pending], null="REQUEST_NULL", invalid=ERR_REQUEST):
    def __new__(cls, request: Request | None = None) -> Self:
        return super().__new__(cls, request)

    @property
    def _active(self) -> bool:
        return self._impl is not self._null and self._impl.active

    def toint(self) -> int:
        if self:
            self._impl.numbered = True
        return super().toint()

    def _finish(self, status: Status | None) -> Any:
        """Wait, and leave the request null or inactive, even if it has failed."""
        impl = self._impl
        if impl is self._null or not impl.active:
            return None if status is None else status._clear()
        try:
            return impl.outcome(status)
        finally:
            if impl.numbered and not impl.persistent:
                self._forget()
            elif not impl.persistent:
                self._impl = self._null
            impl.retire()

    def _look(self, status: Status | None) -> None:
        """`_finish` for a request that has ended, but leave it active."""
        if self._active:
            self._impl.outcome(status)
        elif status is not None:
            status._clear()

    def _object(self, status: Status | None) -> Any:
        pickled = not isinstance(self._impl, Generalised)
        result = self._finish(status)
        return load(result) if pickled and result is not None else result

    def _ended(self) -> bool:
        return not self._active or self._impl.ended()

    def Wait(self, status: Status | None = None) -> Literal[True]:
        self._finish(status)
        return True

    def Test(self, status: Status | None = None) -> bool:
        return polled(self._ended()) and self.Wait(status)

    def Get_status(self, status: Status | None = None) -> bool:
        if ended := polled(self._ended()):
            self._look(status)
        return ended

    def wait(self, status: Status | None = None) -> Any:
        return self._object(status)

    def test(self, status: Status | None = None) -> tuple[bool, Any]:
        return (True, self._object(status)) if polled(self._ended()) else (False, None)

    def Cancel(self) -> None:
        self._impl.cancel()

    def Free(self) -> None:
        impl = self._impl
        self._check_freeable()
        self._forget()
        impl.free()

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
        return _any(requests, status, Request._object, wait=True)[::2]

    @classmethod
    def testany(
        cls, requests: Sequence[Request], status: Status | None = None
    ) -> tuple[int, bool, Any]:
        return _any(requests, status, Request._object)

    @classmethod
    def Waitall(cls, requests: Sequence[Request], statuses: Statuses = None) -> Literal[True]:
        _each(_checked(requests), statuses, Request._finish)
        return True

    @classmethod
    def Testall(cls, requests: Sequence[Request], statuses: Statuses = None) -> bool:
        return _all(requests, statuses, Request._finish) is not None

    @classmethod
    def Get_status_all(cls, requests: Sequence[Request], statuses: Statuses = None) -> bool:
        return _all(requests, statuses, Request._look) is not None

    @classmethod
    def waitall(cls, requests: Sequence[Request], statuses: Statuses = None) -> list[Any]:
        return _each(_checked(requests), statuses, Request._object)

    @classmethod
    def testall(
        cls, requests: Sequence[Request], statuses: Statuses = None
    ) -> tuple[bool, list[Any] | None]:
        results = _all(requests, statuses, Request._object)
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
        return _some(requests, statuses, Request._object, wait=True)

    @classmethod
    def testsome(cls, requests: Sequence[Request], statuses: Statuses = None) -> Some:
        return _some(requests, statuses, Request._object)

    cancel = Cancel
    get_status = Get_status
    get_status_any = Get_status_any
    get_status_all = Get_status_all
    get_status_some = Get_status_some

    @classmethod
    def _narrowed(cls, impl: Pending) -> Any:
        if cls is not Request or impl is cls._null:
            return cls._of(impl)
        return (
            Grequest if isinstance(impl, Generalised) else Prequest if impl.persistent else cls
        )._of(impl)


class Prequest(Request):
    @classmethod
    def _suits(cls, impl: Pending) -> bool:
        return impl.persistent

    def Start(self) -> None:
        self._impl.start()

    @classmethod
    def Startall(cls, requests: list[Prequest]) -> None:
        for request in _checked(requests):
            request._impl.start()

    def Pready(self, partition: int) -> None:
        self.Pready_list([partition])

    def Pready_range(self, partition_low: int, partition_high: int) -> None:
        self.Pready_list(range(partition_low, partition_high + 1))

    def Pready_list(self, partitions: Sequence[int]) -> None:
        if not isinstance(self._impl, Partitioned):
            raise error(ERR_REQUEST, "this request is not from Psend_init")
        self._impl.mark_ready(integers(partitions))

    def Parrived(self, partition: int) -> bool:
        """The partitions arrive together."""
        return self.Get_status()


class Grequest(Request):
    @classmethod
    def _suits(cls, impl: Pending) -> bool:
        return isinstance(impl, Generalised)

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
        return cls._of(Generalised(dict(callbacks)))

    def Complete(self) -> None:
        self.complete()

    def complete(self, obj: Any = None) -> None:
        if not isinstance(self._impl, Generalised):
            raise error(ERR_REQUEST, "this request is not from Grequest.Start")
        self._impl.result = obj
        self._impl.complete.set()


def request_for(impl: Pending) -> Request:
    """`Request._of`, less the detour through `__new__` that only subclasses need."""
    request = object.__new__(Prequest if impl.persistent else Request)
    request._impl = impl
    return request


REQUEST_NULL = Request._predefine("REQUEST_NULL")

Action = Callable[[Request, Status | None], Any]
Some = tuple[list[int] | None, list[Any] | None]


def _checked(requests: Sequence[Request]) -> list[Request]:
    checked = list(requests)
    for request in checked:
        if not isinstance(request, Request):
            raise TypeError(f"expected an MPI.Request, not {request!r}")
    return checked


def _active(requests: list[Request], wait: bool) -> list[int]:
    places = [place for place, request in enumerate(requests) if request._active]
    if wait and places:
        wait_for_any([requests[place]._impl for place in places])
    return places


def _any(
    requests: Sequence[Request], status: Status | None, action: Action, wait: bool = False
) -> tuple[int, bool, Any]:
    requests = _checked(requests)
    places = _active(requests, wait)
    for place in places:
        if requests[place]._ended():
            return place, True, action(requests[place], status)
    if not places:
        action(REQUEST_NULL, status)
    return UNDEFINED, polled(not places), None


def _some(
    requests: Sequence[Request], statuses: Statuses, action: Action, wait: bool = False
) -> Some:
    requests = _checked(requests)
    places = _active(requests, wait)
    if not places:
        return None, None
    places = [place for place in places if requests[place]._ended()]
    polled(bool(places))
    return places, _each([requests[place] for place in places], statuses, action)


def _all(requests: Sequence[Request], statuses: Statuses, action: Action) -> list[Any] | None:
    requests = _checked(requests)
    return _each(requests, statuses, action) if polled(all(map(Request._ended, requests))) else None


def _each(requests: list[Request], statuses: Statuses, action: Action) -> list[Any]:
    """One request's error leaves the others to complete, and shows in its status."""
    if statuses is not None and len(statuses) < len(requests):
        statuses = statuses if isinstance(statuses, list) else list(statuses)
        statuses += [Status() for _ in requests[len(statuses) :]]
    results, failure = [], None
    for place, request in enumerate(requests):
        status, code = None if statuses is None else statuses[place], SUCCESS
        try:
            results.append(action(request, status))
        except Error as found:
            failure, code = failure or found, found.Get_error_code()
        if status is not None:
            status.Set_error(code)
    if failure is not None:
        raise error(ERR_IN_STATUS, str(failure), type(failure))
    return results
