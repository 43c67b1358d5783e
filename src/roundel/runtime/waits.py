"""The waits that last, in all of this process's jobs."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ..engine.native import Request


class Wait(NamedTuple):
    serial: int
    requests: tuple[Request, ...]
    name_call: Callable[[Request], str]
    began: float
    endless_in: object
    """The job, if nothing but that job's ranks can end this wait."""
    place: str
    """The source line, if the thread has other things to do meanwhile, as in an `await`."""
    thread: int


_serials = itertools.count(1)
_waits: dict[int, Wait] = {}
os.register_at_fork(after_in_child=_waits.clear)


@contextmanager
def waiting(
    requests: tuple[Request, ...],
    name_call: Callable[[Request], str],
    began: float,
    endless_in: object = None,
    place: str = "",
) -> Iterator[Wait]:
    wait = Wait(
        next(_serials), requests, name_call, began, endless_in, place, threading.get_ident()
    )
    try:
        _waits[wait.serial] = wait
        yield wait
    finally:
        _waits.pop(wait.serial, None)


def by_thread() -> dict[int, Wait]:
    """Each thread's latest. A signal handler may wait while its thread does."""
    return {wait.thread: wait for wait in _waits.copy().values()}
