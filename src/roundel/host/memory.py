"""How much memory this machine has, and how it hands it out."""

from __future__ import annotations

import mmap
import os
from contextlib import suppress


def physical_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def available_bytes() -> float:
    """What can still be had, swap included. Infinite if the kernel doesn't say."""
    try:
        with open("/proc/meminfo") as file:
            fields = dict(line.split(":") for line in file)
        free, swap = (1024 * int(fields[name].split()[0]) for name in ("MemAvailable", "SwapFree"))
    except (OSError, KeyError):
        return float("inf")
    return min([free, *cgroup_limits()]) + swap


def cgroup_limits(proc: str = "/proc/self/cgroup", mount: str = "/sys/fs/cgroup") -> list[int]:
    """Those of this process's control group and of the groups above it, as a container has."""
    limits = []
    with suppress(OSError), open(proc) as lines:
        for _, controllers, path in (line.rstrip("\n").split(":", 2) for line in lines):
            if controllers not in ("", "memory"):
                continue
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            folders = path.split("/")
            for depth in range(len(folders)):
                file = os.path.join(mount, controllers, *folders[: depth + 1], name)
                with suppress(OSError, ValueError), open(file) as limit:  # or it says "max"
                    limits.append(int(limit.read()))
    return limits


def overcommit_is_off() -> bool:
    try:
        with open("/proc/sys/vm/overcommit_memory", "rb") as file:
            return file.read(1) == b"2"
    except OSError:
        return False


def map_privately(fd: int, offset: int, nbytes: int) -> memoryview:
    """Part of a file, copy-on-write."""
    return _map(fd, offset, nbytes, mmap.MAP_PRIVATE)


def map_shared(fd: int, nbytes: int) -> memoryview:
    return _map(fd, 0, nbytes, mmap.MAP_SHARED)


def _map(fd: int, offset: int, nbytes: int, flags: int) -> memoryview:
    """Unlike `mmap.mmap`, this keeps no descriptor open."""
    import ctypes
    import weakref

    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_ssize_t
    length, access = ctypes.c_size_t(nbytes), mmap.PROT_READ | mmap.PROT_WRITE
    address = libc.mmap(None, length, access, flags, fd, ctypes.c_int64(offset))
    if address == -1:
        raise MemoryError(f"can't map {nbytes:,} bytes: {os.strerror(ctypes.get_errno())}")
    owner = (ctypes.c_ubyte * nbytes).from_address(address)
    weakref.finalize(owner, libc.munmap, ctypes.c_void_p(address), length).atexit = False
    return memoryview(owner).cast("B")
