"""Tell whether a fork, or any fork of that, still has the memory that it inherited."""

from __future__ import annotations

import fcntl
import mmap
import os
import weakref
from contextlib import suppress

from . import syscalls


class Witness:
    """Make one before a fork, and `leave()` it afterwards in the parent.

    It is a mapping of a locked file. The lock lasts until each process with the mapping has ended
    or run another program, even if it closes all its descriptors, as a daemon does. Where the
    system refuses any of this, the witness is held for ever.
    """

    def __init__(self) -> None:
        self._mapping: mmap.mmap | None = None
        self._probe = -1
        with suppress(OSError), open(syscalls.memfd_create("roundel-fork"), "r+b", 0) as file:
            file.truncate(1)
            fcntl.flock(file, fcntl.LOCK_EX)
            self._mapping = mmap.mmap(file.fileno(), 1)
            self._probe = os.open(f"/proc/self/fd/{file.fileno()}", os.O_RDONLY)
            weakref.finalize(self, os.close, self._probe).atexit = False

    def leave(self) -> None:
        if self._mapping is not None:
            self._mapping.close()

    def is_held(self) -> bool:
        if self._probe < 0:
            return True
        try:
            fcntl.flock(self._probe, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            return True
        return False
