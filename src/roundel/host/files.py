"""Read the kernel's own files, any of which a system may lack or hide."""

from __future__ import annotations


def text_of(path: str) -> str:
    """Empty if the file can't be read."""
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""
