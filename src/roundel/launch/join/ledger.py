"""Which tickets have been used.

A process that invites has one file in memory, with a byte for each of its tickets. Workers reach it
through /proc, so it needs no thread and leaves nothing behind. Without it, as when the inviter has
ended, a worker knows only of the latest tickets that it has used itself.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from ...host import syscalls

_REMEMBERED = 64


class Use(IntEnum):
    NONE = 0
    MET = 1
    TIMED_OUT = 2
    FAILED = 3


class Entry(NamedTuple):
    """A ticket's place in its inviter's ledger."""

    pid: int
    fd: int
    name: str
    offset: int


_offsets = itertools.count()
_latest: dict[Entry, Use] = {}


def new_entry() -> Entry:
    return Entry(os.getpid(), *_ledger_of(os.getpid()), next(_offsets))


def read(entry: Entry) -> Use:
    with _opened(entry) as fd:
        written = b"" if fd is None else os.pread(fd, 1, entry.offset)
    return Use(written[0]) if any(written) else _latest.get(entry, Use.NONE)


def write(entry: Entry, use: Use) -> None:
    _latest[entry] = use
    for old in list(_latest)[:-_REMEMBERED]:
        _latest.pop(old, None)
    with _opened(entry) as fd, suppress(OSError):
        if fd is not None:
            os.pwrite(fd, bytes([use]), entry.offset)


@cache
def _ledger_of(pid: int) -> tuple[int, str]:
    name = f"roundel-tickets-{os.urandom(8).hex()}"
    fd = syscalls.memfd_create(name)
    os.fchmod(fd, 0o600)
    return fd, name


@contextmanager
def _opened(entry: Entry) -> Iterator[int | None]:
    path, fd = f"/proc/{entry.pid}/fd/{entry.fd}", None
    with suppress(OSError):
        if os.readlink(path).startswith(f"/memfd:{entry.name}"):  # or the numbers are another's now
            fd = os.open(path, os.O_RDWR)
    try:
        yield fd
    finally:
        if fd is not None:
            os.close(fd)
