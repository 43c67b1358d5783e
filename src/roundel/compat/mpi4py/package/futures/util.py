"""Make futures of other futures."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any


def collect(fs: Collection[Future[Any]]) -> Future[list[Any]]:
    """All their results. If one fails or is cancelled, so is this, and the rest are cancelled."""
    parts, lock = list(fs), threading.Lock()
    whole: Future[list[Any]] = _depending_on(parts)
    left = len(parts)

    def note(part: Future[Any]) -> None:
        nonlocal left
        with lock:
            left -= 1
            is_last = not left
        if is_last or part.cancelled() or part.exception():
            _settle(whole, part, lambda: [each.result() for each in (part, *parts)][1:])

    for part in parts:
        part.add_done_callback(note)
    if not parts:
        whole.set_result([])
    return whole


def compose(
    future: Future[Any],
    resulthook: Callable[[Any], Any] | None = None,
    excepthook: Callable[[BaseException], Any] | None = None,
) -> Future[Any]:
    """Its outcome, through a hook. `excepthook` may return an exception, or else a result."""
    made = _depending_on([future])

    def outcome() -> Any:
        if (error := future.exception()) is None:
            return resulthook(future.result()) if resulthook else future.result()
        if isinstance(value := excepthook(error) if excepthook else error, BaseException):
            raise value
        return value

    future.add_done_callback(lambda _: _settle(made, future, outcome))
    return made


def _depending_on(parts: list[Future[Any]]) -> Future[Any]:
    made: Future[Any] = Future()
    made.add_done_callback(lambda _: [part.cancel() for part in parts])
    return made


def _settle(made: Future[Any], part: Future[Any], outcome: Callable[[], Any]) -> None:
    if part.cancelled():
        made.cancel()
    with suppress(InvalidStateError):  # another part has settled it
        if not made.done():
            try:
                value = outcome()
            except BaseException as error:
                made.set_exception(error)
            else:
                made.set_result(value)
