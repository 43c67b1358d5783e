"""The backend's name, and what differs between versions of PyTorch."""

from __future__ import annotations

import sys

NAME = "roundel"
OLDEST = 2, 13


def version() -> tuple[int, ...]:
    return tuple(map(int, sys.modules["torch"].__version__.split(".")[:2]))


def has_python_backends() -> bool:
    """Whether a Python class can derive from `c10d.Backend`, as it can from PyTorch 2.14 on."""
    return version() >= (2, 14)
