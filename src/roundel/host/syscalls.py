"""System calls that `os` has only if Python was built against a recent C library.

Portable builds, such as conda-forge's, leave them out although the kernel has them.
"""

from __future__ import annotations

import errno
import os
from array import array

_MFD_CLOEXEC = 1
_PIDFD_OPEN = 434  # recent calls have one number on every architecture
_MEMFD_CREATE = {"x86_64": 319, "aarch64": 279, "riscv64": 279, "ppc64le": 360, "s390x": 350}
_MBIND = {"x86_64": 237, "aarch64": 235, "riscv64": 235, "ppc64le": 259, "s390x": 268}
_MPOL_PREFERRED = 1


def memfd_create(name: str) -> int:
    """The descriptor of a new file that is in memory and in no folder. It closes on exec."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name, _MFD_CLOEXEC)
    number = _MEMFD_CREATE.get(os.uname().machine)
    return _call("memfd_create", number, os.fsencode(name), _MFD_CLOEXEC)


def pidfd_open(pid: int) -> int:
    """A descriptor that becomes readable when the process ends. It closes on exec."""
    if hasattr(os, "pidfd_open"):
        return os.pidfd_open(pid)
    return _call("pidfd_open", _PIDFD_OPEN, pid, 0)


def prefer_node(address: int, nbytes: int, node: int) -> None:
    """Set the NUMA policy of some pages. That of a shared file stays with the file."""
    mask = array("Q", [*[0] * (node // 64), 1 << node % 64])
    arguments = address, nbytes, _MPOL_PREFERRED, mask.tobytes(), 64 * len(mask) + 1, 0
    _call("mbind", _MBIND.get(os.uname().machine), *arguments)


def _call(name: str, number: int | None, *arguments: bytes | int) -> int:
    """Through the C library's function if it has one, and otherwise by the call's number."""
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    if hasattr(libc, name):
        result = libc[name](*words)
    elif number is not None:
        result = libc.syscall(ctypes.c_long(number), *words)
    else:
        raise OSError(errno.ENOSYS, f"this C library has no {name}")
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)
