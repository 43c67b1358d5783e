"""Tell which of this process's threads could still get a stuck rank going."""

from __future__ import annotations

import linecache
import re
import sys
import threading
from collections.abc import Iterator
from enum import Enum
from types import FrameType
from typing import NamedTuple

from ..engine.native import local_of
from ..host.threads import module_of, native_id_of


class State(Enum):
    WORKING = "may act by itself, as far as can be told"
    BLOCKED = "is in the loop of a wait of Roundel's"
    PARKED = "waits with no time limit for what only another thread of this process can do"
    SERVING = "is Roundel's background thread, all of whose doings the engine shows"
    HARMLESS = "belongs to a library, and runs none of the program's code"


class Thread(NamedTuple):
    ident: int | None
    native_id: int | None
    name: str
    state: State
    frame: FrameType | None


_WAIT_LOOP = "roundel.runtime.supervisor.wait"
_BACKGROUND = "roundel.runtime.supervisor._serve"

_PARKING_PLACES = {
    "threading.wait",  # of a Condition, and so of an Event, a Queue, a Future and their kin
    "threading.join",
    "threading._wait_for_tstate_lock",
    "threading._shutdown",
    "concurrent.futures.thread._worker",
    "multiprocessing.pool.worker",
    "multiprocessing.pool._handle_tasks",
    "multiprocessing.pool._handle_results",
    "logging.handlers.dequeue",
}
_PARKING_CALL = re.compile(r"\.acquire\(|\.join\(|_thread_shutdown\(|\bget\b")
"""Some of those functions also call the program's, which have no frame if they are compiled."""

_HARMLESS = {
    "roundel.compat.mpi4py.accel.watch._watch",
    "tqdm._monitor.TMonitor",
    "rich.live._RefreshThread",
    "multiprocessing.pool._handle_workers",
    "ipykernel.control.ControlThread",
    "ipykernel.heartbeat.Heartbeat",
    "ipykernel.iostream._thread_main",
    "ipykernel.iostream._watch_pipe_fd",
    "ipykernel.parentpoller.ParentPollerUnix",
    "ipykernel.shellchannel.ShellChannelThread",
    "IPython.core.history.HistorySavingThread",
}
"""Threads, by their class or by a function that they are in."""


def survey() -> list[Thread]:
    """All threads that run Python, and those that are about to."""
    known = threading.enumerate()
    found = [Thread(None, None, t.name, State.WORKING, None) for t in known if t.ident is None]
    by_ident = {thread.ident: thread for thread in known}
    for ident, frame in sys._current_frames().items():
        if thread := by_ident.get(ident):
            state = _state(frame, type(thread))
            found.append(Thread(ident, native_id_of(thread), thread.name, state, frame))
        else:
            state = State.BLOCKED if _is_in_wait_loop(frame) else State.WORKING
            found.append(Thread(ident, None, str(ident), state, frame))
    return found


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """A frame and its callers."""
    while frame:
        yield frame
        frame = frame.f_back


def is_roundels(frame: FrameType) -> bool:
    return module_of(frame).partition(".")[0] == "roundel"


def _place(frame: FrameType) -> str:
    return f"{module_of(frame)}.{frame.f_code.co_name}"


def _state(frame: FrameType, kind: type) -> State:
    if _is_in_wait_loop(frame):
        return State.BLOCKED
    if _is_parked(frame):
        return State.PARKED
    if _place(frame) == _BACKGROUND:
        return State.SERVING
    if f"{kind.__module__}.{kind.__name__}" in _HARMLESS:
        return State.HARMLESS
    if any(_place(each) in _HARMLESS or _minds_an_idle_pool(each) for each in stack(frame)):
        return State.HARMLESS
    return State.WORKING


def _is_in_wait_loop(frame: FrameType) -> bool:
    """Not while the loop runs a signal handler, an operator or a callback."""
    for each in stack(frame):
        if _place(each) == _WAIT_LOOP or not is_roundels(each):
            return _place(each) == _WAIT_LOOP
    return False


def _is_parked(frame: FrameType) -> bool:
    return (
        _place(frame) in _PARKING_PLACES
        and bool(_PARKING_CALL.search(linecache.getline(frame.f_code.co_filename, frame.f_lineno)))
        and local_of(frame, "timeout", None) in (None, -1)  # last: by that line it is set for good
    )


def _minds_an_idle_pool(frame: FrameType) -> bool:
    """The thread that takes a process pool's results wakes others only if the pool has work."""
    if _place(frame) == "multiprocessing.pool._handle_results":
        return not local_of(frame, "cache", True)
    if frame.f_code.co_name == "wait_result_broken_or_wakeup":  # concurrent.futures and joblib
        return not getattr(local_of(frame, "self", None), "pending_work_items", True)
    return False
