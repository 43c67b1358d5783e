"""What the kernel and the interpreter know about this process's threads."""

from __future__ import annotations

import os
import sys
import threading
import time
from contextlib import suppress
from types import FrameType

_PATIENCE = 3.0


def native_id_of(thread: threading.Thread) -> int | None:
    """After a fork, older Pythons keep the id that the main thread had in the parent."""
    is_stale = thread is threading.main_thread() and processor_time(thread.native_id or 0) is None
    return os.getpid() if is_stale else thread.native_id


def processor_time(native_id: int) -> int | None:
    """Nanoseconds that a thread has run. None once it has ended."""
    # Linux's number for the clock. `pthread_getcpuclockid` may crash on a thread that has ended.
    with suppress(OSError):
        return time.clock_gettime_ns(~native_id << 3 | 6)
    return None


def is_asleep(native_id: int) -> bool:
    """False also for a thread that has been woken, and has yet to get a core."""
    with suppress(OSError), open(f"/proc/self/task/{native_id}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()[0] == b"S"
    return False


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _waits_for_threads(frame: FrameType) -> bool:
    names = ("wait", "join", "_wait_for_tstate_lock")
    return module_of(frame) == "threading" and frame.f_code.co_name in names


def end_if_left_behind() -> None:
    """End a daemon thread without a word if the program is over, or is within a few seconds.

    Ranks never end at quite the same moment, so such a thread may lose its peers a little before
    it loses its own program. It is not held up while the main thread may be waiting for it.
    """
    thread, main = threading.current_thread(), threading.main_thread()
    if not thread.daemon or thread.name.startswith("roundel"):
        return
    deadline = time.monotonic() + _PATIENCE
    while any(other.is_alive() for other in threading.enumerate() if not other.daemon):
        frame = sys._current_frames().get(main.ident or 0)
        if time.monotonic() >= deadline or (frame and _waits_for_threads(frame)):
            return
        time.sleep(0.01)
    raise SystemExit
