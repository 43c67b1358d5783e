"""The backend's name, and what differs between versions of PyTorch."""

from __future__ import annotations

import sys

NAME = "roundel"


def has_python_backends() -> bool:
    """Whether a Python class can derive from `c10d.Backend`, as it can from PyTorch 2.14 on."""
    return bool(sys.modules["torch"].__version__ >= "2.14.0.dev0")
