"""Refuse a file that a command could not or should not write, before the work and not after."""

from __future__ import annotations

import os
from importlib.util import find_spec
from pathlib import Path


def unwritable(path: Path) -> str | None:
    """Why results can't be saved as `path`, or None."""
    if path.suffix == ".py":  # an option whose own file was left out takes the script's name
        reason = "it is named like a Python script"
    elif path.is_dir():
        reason = "it is a folder"
    elif not path.parent.is_dir():
        reason = f"there is no folder {path.parent}"
    elif not os.access(path if path.exists() else path.parent, os.W_OK):
        reason = "permission denied"
    else:
        return None
    return f"cannot write {path}: {reason}"


def check_writable(path: Path) -> None:
    if problem := unwritable(path):
        raise ValueError(problem)


def check_plottable(path: Path) -> None:
    if path.suffix.lower() not in (".svg", ".png", ".pdf"):
        raise ValueError(f"cannot tell the format of {path}; end its name in .svg, .png or .pdf")
    if not find_spec("matplotlib"):
        raise ValueError("a plot needs Matplotlib: pip install matplotlib")
