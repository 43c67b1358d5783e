"""The JSON form of a benchmark's results, with the machine that they came from."""

from __future__ import annotations

import platform
from typing import Any

import numpy as np

from ..host import identity
from ..version import __version__

VERSION = 1


def header() -> dict[str, Any]:
    """What every file of results starts with."""
    software = {"roundel": __version__, "python": platform.python_version()}
    return {"version": VERSION, **software, "numpy": np.__version__, "machine": identity.describe()}


def mpi_title(mpi: Any) -> str:
    """The name and version of the library behind the module `mpi4py.MPI`."""
    vendor, version = mpi.get_vendor()
    return f"{vendor} {'.'.join(map(str, version))}"
