"""Wait for a request in asyncio, by polling it between the steps of other tasks."""

from __future__ import annotations

import sys
import time
from collections.abc import Generator
from contextlib import ExitStack
from typing import Any
from weakref import WeakKeyDictionary

from ..engine.native import Request, group_of
from .faults import name_call
from .stalls import source_line
from .supervisor import detach, report_stall
from .waits import waiting

Steps = Generator[Any, None, Any]

_LONGEST_PAUSE = 0.005
_LASTING = 1.0
_by_task: WeakKeyDictionary[Any, dict[Request, Steps]] = WeakKeyDictionary()


def steps(request: Request) -> Steps:
    """However these are cut short, even before the first, the request lets go of its arrays."""
    started = _steps(request)
    next(started)
    return started


def send(request: Request, value: None) -> Any:
    return _advance(request, "send", value)


def throw(request: Request, *error: Any) -> Any:
    return _advance(request, "throw", *error)


def _advance(request: Request, method: str, *args: Any) -> Any:
    """For a task that has the request itself for its coroutine. Several tasks may."""
    import asyncio

    own = _by_task.setdefault(asyncio.current_task(), {})
    started = own.pop(request, None) or steps(request)
    awaited = getattr(started, method)(*args)
    own[request] = started
    return awaited


def _steps(request: Request) -> Steps:
    import asyncio

    try:
        yield
        began, lasts = time.monotonic(), False
        with ExitStack() as stack:
            while not request.test():
                waited = time.monotonic() - began
                if not lasts and (lasts := waited >= _LASTING):
                    place = source_line(sys._getframe())
                    stack.enter_context(waiting((request,), name_call, began, place=place))
                group_of(request).job.supervisor.overdue(request, waited)
                report_stall(waited)
                pause = 0 if waited < 0.001 else min(waited / 8, _LONGEST_PAUSE)
                yield from asyncio.sleep(pause).__await__()
    except BaseException:
        detach(request)
        raise
    return request.wait()
