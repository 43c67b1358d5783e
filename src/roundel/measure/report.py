"""The JSON form of a benchmark's results, with the machine that they came from."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__

VERSION = 1


def header() -> dict[str, Any]:
    """What every file of results starts with."""
    software = {"roundel": __version__, "python": platform.python_version()}
    return {"version": VERSION, **software, "numpy": np.__version__, "machine": machine()}


def machine() -> str:
    """One line on the hardware and the system."""
    try:
        text = Path("/proc/cpuinfo").read_text()
    except OSError:
        text = ""
    model = re.search(r"^model name\s*:\s*(.+)$", text, re.MULTILINE)
    virtual = ", a virtual machine" if re.search(r"\bhypervisor\b", text) else ""
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} logical cores{virtual}, "
        f"{platform.system()} {platform.release()}"
    )


def mpi_title(mpi: Any) -> str:
    """The name and version of the library behind the module `mpi4py.MPI`."""
    vendor, version = mpi.get_vendor()
    return f"{vendor} {'.'.join(map(str, version))}"
