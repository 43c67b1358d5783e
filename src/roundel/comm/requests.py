"""Requests: operations that run while the caller does something else."""

from __future__ import annotations

from collections.abc import Coroutine, Generator, Iterable
from typing import Any, Self

from ..engine import native
from ..runtime import awaiting
from ..runtime.supervisor import detach


class Request(native.Request):
    """A non-blocking call. `wait(timeout=None)` gives its result, and so does `await`."""

    __slots__ = ()
    __module__ = "roundel"

    @property
    def source(self) -> int | None:
        """The sender of what a receive got, once `wait` or `test` has seen its end; else None."""
        source = native.status_of(self)[0]
        return None if source < 0 else source

    @property
    def tag(self) -> int | None:
        """The tag of that message."""
        source, tag, _, _ = native.status_of(self)
        return None if source < 0 else tag

    def cancel(self) -> bool:
        """Withdraw a receive, whose result is then None. False if a message has met it already.

        A send or a collective can't be withdrawn, and gives False too.
        """
        if native.cancel(self):
            self.test()
        return native.status_of(self)[3]

    def __await__(self) -> Generator[Any, None, Any]:
        return awaiting.steps(self)

    # Given an awaitable that is no coroutine, asyncio wraps it, and a task that is cancelled before
    # its first step never tells it. As a coroutine, a request hears of that too.
    send = awaiting.send
    throw = awaiting.throw


Coroutine.register(Request)


class PersistentRequest(Request, native.Repeatable):
    """A call that runs again at each `start()`, on what its arrays hold then."""

    __slots__ = ()
    __module__ = "roundel"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if kind is None:
            self.wait()
        elif native.is_active(self):
            self.cancel()
            if native.is_active(self):  # a send, also that of a sendrecv, or a collective
                detach(self)
        if not native.is_active(self):
            self.close()


def wait_all(requests: Iterable[Request]) -> list[Any]:
    """Wait for all the requests, and return their results in order.

    If one fails, the others go on, but leave the caller's arrays alone until they are waited for.
    """
    pending = _checked(requests)
    try:
        return [request.wait() for request in pending]
    except BaseException:
        for request in pending:
            detach(request)
        raise


def wait_any(requests: Iterable[Request]) -> int:
    """Wait until a request has ended, and return its index. Its `wait()` has the result."""
    pending = _checked(requests)
    if not pending:
        raise ValueError("wait_any needs at least one request")
    index = native.wait_any(pending, None)
    assert index is not None
    pending[index].test()  # raises its error
    return index


def _checked(requests: Iterable[Request]) -> tuple[Request, ...]:
    pending = tuple(requests)
    for request in pending:
        if not isinstance(request, Request):
            raise TypeError(f"expected requests, but got {type(request).__name__}")
    return pending
