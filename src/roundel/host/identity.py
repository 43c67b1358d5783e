"""Which machine this is."""

from __future__ import annotations

import os
import re

from .cpu import all_cores
from .files import text_of


def name() -> str:
    """For people only: containers may share a name, and one machine may have several."""
    return os.uname().nodename


def boot_id() -> str:
    """The same for all processes under one running kernel, in whatever container."""
    return text_of("/proc/sys/kernel/random/boot_id") or name()


def namespace(kind: str) -> str:
    """This process's namespace of a kind such as "net". Empty if the kernel doesn't say."""
    try:
        return os.readlink(f"/proc/self/ns/{kind}")
    except OSError:
        return ""


def describe() -> str:
    """One line on the hardware and the system."""
    text, system = text_of("/proc/cpuinfo"), os.uname()
    model = re.search(r"^model name\s*:\s*(.+)$", text, re.MULTILINE)
    virtual = ", a virtual machine" if re.search(r"\bhypervisor\b", text) else ""
    return (
        f"{model[1] if model else system.machine}, {all_cores()} logical cores{virtual}, "
        f"{system.sysname} {system.release}"
    )
