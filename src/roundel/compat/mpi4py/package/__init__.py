"""Roundel's stand-in for the mpi4py package. `shim` loads this folder under that name."""

from __future__ import annotations

import sys

from roundel.compat.mpi4py.base.config import Rc, rc
from roundel.compat.mpi4py.base.errors import unsupported
from roundel.compat.mpi4py.shim import VERSION

__version__ = VERSION
sys.modules["mpi4py.rc"] = rc  # type: ignore[assignment]  # programs import it like a module
__all__ = ["MPI", "Rc", "get_config", "get_include", "profile", "rc"]


def get_config() -> dict[str, str]:
    """Empty, since no MPI compiler had a part in this."""
    return {}


def get_include() -> str:
    unsupported("C headers")


def profile(name: str, *, path: object = None) -> None:
    unsupported("profiling libraries")
