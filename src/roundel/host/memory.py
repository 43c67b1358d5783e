"""How much memory this machine has, and how it hands it out."""

from __future__ import annotations

import mmap
import os
from contextlib import suppress

from . import cgroups, syscalls


def physical_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def usable_bytes() -> int:
    """The machine's memory, or a control group's limit if that is less."""
    return min([physical_bytes(), *cgroups.memory_limits()])


def available_bytes() -> float:
    """What can still be had, swap included. Infinite if the kernel doesn't say."""
    try:
        with open("/proc/meminfo") as file:
            fields = dict(line.split(":") for line in file)
        free, swap = (1024 * int(fields[name].split()[0]) for name in ("MemAvailable", "SwapFree"))
    except (OSError, KeyError):
        return float("inf")
    return min([free, *cgroups.memory_limits()]) + swap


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


def prefer_node(fd: int, offset: int, nbytes: int, node: int) -> None:
    """Put these pages of a file in memory on a NUMA node, whoever touches them first."""
    import ctypes

    with suppress(OSError, MemoryError):  # a container may forbid it, and it only saves time
        pages = _map(fd, offset, nbytes, mmap.MAP_SHARED)
        syscalls.prefer_node(ctypes.addressof(ctypes.c_char.from_buffer(pages)), nbytes, node)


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
