"""How much memory this machine has, and how it hands it out."""

from __future__ import annotations

import os


def physical_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def available_bytes() -> float:
    """What can still be had, swap included. Infinite if the kernel doesn't say."""
    try:
        with open("/proc/meminfo") as file:
            fields = dict(line.split(":") for line in file)
        return sum(1024 * int(fields[name].split()[0]) for name in ("MemAvailable", "SwapFree"))
    except (OSError, KeyError):
        return float("inf")


def overcommit_is_off() -> bool:
    try:
        with open("/proc/sys/vm/overcommit_memory", "rb") as file:
            return file.read(1) == b"2"
    except OSError:
        return False


def map_privately(fd: int, offset: int, nbytes: int) -> memoryview:
    """Part of a file, copy-on-write. Unlike `mmap.mmap`, this keeps no descriptor open."""
    import ctypes
    import mmap
    import weakref

    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_ssize_t
    length, access = ctypes.c_size_t(nbytes), mmap.PROT_READ | mmap.PROT_WRITE
    address = libc.mmap(None, length, access, mmap.MAP_PRIVATE, fd, ctypes.c_int64(offset))
    if address == -1:
        raise MemoryError(f"can't map {nbytes:,} bytes: {os.strerror(ctypes.get_errno())}")
    owner = (ctypes.c_ubyte * nbytes).from_address(address)
    weakref.finalize(owner, libc.munmap, ctypes.c_void_p(address), length).atexit = False
    return memoryview(owner).cast("B")
