"""Spread a command's work over the cores. Workers are forks, so the function need not pickle."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from ..errors import RoundelError
from ..launch import linux

T = TypeVar("T")

_TASKS_PER_WORKER = 64
_FEWEST_RANKS = 128  # fewer are done before the workers have started

_function: Callable[..., Any]  # in a worker


@contextmanager
def workers(function: Callable[..., object], most: int) -> Iterator[Executor]:
    """A pool of at most so many workers, in which `work` calls `function`."""
    count = min(_cores(), most)
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start, (function,))
    try:
        yield pool
    except BrokenExecutor:
        raise RoundelError("a worker died; it may have run out of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)


def work(*args: object) -> Any:
    return _function(*args)


def spread(function: Callable[[int], T], ranks: range) -> Iterator[T]:
    """As `map`, on every core."""
    if len(ranks) < _FEWEST_RANKS or _cores() == 1:
        yield from map(function, ranks)
        return
    with workers(function, len(ranks)) as pool:
        yield from pool.map(work, ranks, chunksize=1 + len(ranks) // _TASKS_PER_WORKER // _cores())


def _cores() -> int:
    return len(os.sched_getaffinity(0))


def _start(function: Callable[..., object]) -> None:
    global _function
    _function = function
    linux.signal_at_parent_death(signal.SIGKILL)  # or it would wait for more tasks for ever
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker with no traceback
    gc.set_threshold(1_000_000)  # schedules and proofs are many objects and no cycles
