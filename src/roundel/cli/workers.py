"""Spread a command's work over the cores. Workers are forks, so the function need not pickle.

Each worker has a connection of its own. The standard library's pools share one, and hang for good
if a worker dies in the middle of a long answer.
"""

from __future__ import annotations

import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, TypeVar

from ..errors import RoundelError
from ..host import cpu, processes

Task = TypeVar("Task")
T = TypeVar("T")

_TASKS_PER_WORKER = 64
_FEWEST_RANKS = 128  # fewer are done before the workers have started


def finished(function: Callable[[Task], T], tasks: Iterable[Task]) -> Iterator[tuple[Task, T]]:
    """Each task with its result, as they end. A task is drawn only once a core is free for it."""
    with ExitStack() as cleanup:
        busy: dict[Any, Task] = {}
        idle: list[Connection] = []

        def collect() -> tuple[Task, T]:
            connection = next(iter(wait(busy)))
            assert isinstance(connection, Connection)
            with _death_as_error():
                result, error = connection.recv()
            if error:
                raise error
            idle.append(connection)
            return busy.pop(connection), result

        for task in tasks:
            connection = idle.pop() if idle else _start(function, cleanup)
            with _death_as_error():
                connection.send(task)
            busy[connection] = task
            if len(busy) >= len(cpu.affinity()):
                yield collect()
        while busy:
            yield collect()


def spread(function: Callable[[int], T], ranks: range) -> Iterator[T]:
    """As `map`, on every core."""
    if len(ranks) < _FEWEST_RANKS or len(cpu.affinity()) == 1:
        yield from map(function, ranks)
        return
    length = 1 + len(ranks) // _TASKS_PER_WORKER // len(cpu.affinity())
    early: dict[int, list[T]] = {}
    due = 0
    for start, results in finished(
        lambda start: [*map(function, ranks[start : start + length])], range(0, len(ranks), length)
    ):
        early[start] = results
        while due in early:
            yield from early.pop(due)
            due += length


def _start(function: Callable[[Task], object], cleanup: ExitStack) -> Connection:
    ours, theirs = Pipe()
    cleanup.enter_context(ours)
    _flush()
    with theirs, _ctrl_c_held():
        if (pid := os.fork()) == 0:
            try:
                ours.close()
                _serve(function, theirs)
            finally:
                os._exit(1)
        cleanup.callback(os.waitpid, pid, 0)
        cleanup.callback(os.kill, pid, signal.SIGKILL)
    return ours


def _serve(function: Callable[[Task], object], connection: Connection) -> None:
    processes.signal_at_parent_death(signal.SIGKILL)
    gc.set_threshold(1_000_000)  # schedules and proofs are many objects and no cycles
    while True:
        task = connection.recv()
        answer: tuple[object, Exception | None]
        try:
            answer = function(task), None
        except Exception as error:
            error.add_note(traceback.format_exc())
            answer = None, error
        _flush()
        connection.send(answer)


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()


@contextmanager
def _ctrl_c_held() -> Iterator[None]:
    """Python would swallow one in a fork's hooks. A worker never leaves this, so it feels none."""
    presses: list[int] = []
    before = signal.signal(signal.SIGINT, lambda signum, _: presses.append(signum))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        if presses:
            signal.raise_signal(signal.SIGINT)


@contextmanager
def _death_as_error() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError):
        raise RoundelError("a worker died; it may have run out of memory") from None
