"""Processes: the tree in /proc, and how they end."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator
from typing import NamedTuple

_SET_PARENT_DEATH_SIGNAL = 1
_SET_CHILD_SUBREAPER = 36
_FORKED_WITHOUT_EXEC = 0x40


class Process(NamedTuple):
    pid: int
    name: str
    state: str
    parent: int
    flags: int
    started: int
    cpu_ticks: int


def signal_at_parent_death(signum: int) -> None:
    _prctl(_SET_PARENT_DEATH_SIGNAL, signum)


def adopt_orphans() -> None:
    """Become the parent of each descendant whose own parent ends."""
    _prctl(_SET_CHILD_SUBREAPER, 1)


def _prctl(option: int, value: int) -> None:
    import ctypes

    # A sandbox may refuse. Only the clean-up after a SIGKILL depends on it, so the job goes on.
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def force_exit_status(status: int) -> None:
    """Replace the exit status, while Python still shuts down in order and flushes its files."""
    import ctypes

    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(status), None)


def exit_from_c(status: int) -> None:
    """Exit without shutting Python down. C's exit handlers run, and its streams are flushed."""
    import ctypes

    ctypes.PyDLL(None).exit(status)


def describe_exit(code: int) -> str:
    """Say how a process ended, as in "was killed by SIGKILL"."""
    if code >= 0:
        return f"exited with status {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"was killed by signal {-code}"


def process(pid: int) -> Process | None:
    """Describe a process or a thread, or give None if it has ended."""
    head, _, tail = _read(f"/proc/{pid}/stat").rpartition(b")")
    fields = tail.split()
    if not fields:
        return None
    name, state = os.fsdecode(head.partition(b"(")[2]), fields[0].decode()
    if state in "ZX" and int(fields[17]) <= 1:  # other threads may outlive the first
        return None
    parent, flags, user, system, started = (int(fields[index]) for index in (1, 6, 11, 12, 19))
    return Process(pid, name, state, parent, flags, started, user + system)


def ancestors() -> Iterator[Process]:
    """Those of this process, from its parent up."""
    found = process(os.getppid())
    while found:
        yield found
        found = process(found.parent)


def ancestor(names: tuple[str, ...]) -> Process | None:
    """The nearest ancestor of this process that has one of these names."""
    return next((found for found in ancestors() if found.name in names), None)


def children(pid: int) -> list[int]:
    """The living children of a process."""
    everyone = map(process, _numbered_entries("/proc"))
    return [each.pid for each in everyone if each and each.parent == pid]


def is_asleep(pid: int) -> bool:
    """Whether all threads of a process wait for an event, and none for a core or a disk."""
    threads = [process(thread) for thread in _numbered_entries(f"/proc/{pid}/task")]
    return all(thread and thread.state == "S" for thread in threads)


def is_fork(pid: int) -> bool:
    """Whether a process is a copy of its parent, and no program of its own."""
    found = process(pid)
    return bool(found and found.flags & _FORKED_WITHOUT_EXEC)


def initial_variables(pid: int) -> dict[str, str]:
    """The environment with which a process was started. It is empty if it can't be read."""
    entries = os.fsdecode(_read(f"/proc/{pid}/environ")).split("\0")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries)}


def has_loaded(library: str) -> bool:
    """Whether this process has a shared library whose file's name starts like this."""
    return os.fsencode(f"/{library}") in _read("/proc/self/maps")


def current_folder() -> str | None:
    """None if it has been removed."""
    try:
        return os.getcwd()
    except OSError:
        return None


def inherited_descriptors() -> list[int]:
    """The descriptors above stderr that a shell handed down, as in `app.py <(ls)`."""
    candidates = [fd for fd in _numbered_entries("/proc/self/fd") if fd > 2]
    still_open = [fd for fd in candidates if os.path.lexists(f"/proc/self/fd/{fd}")]
    return [fd for fd in still_open if os.get_inheritable(fd)]


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def _numbered_entries(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return []
