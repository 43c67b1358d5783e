"""Make `import mpi4py` give the stand-in, in this process and in those that get its `sys.path`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from typing import Any

VERSION = "4.1.0"
"""Of the mpi4py whose interface the stand-in follows."""

_PACKAGE = os.path.join(os.path.dirname(__file__), "package")
_FINDABLE = os.path.join(os.path.dirname(__file__), "findable")


class _Finder:
    """Finds the package. Python finds its modules in its folder, each at its first import."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "mpi4py":
            return None
        return spec_from_file_location(name, os.path.join(_PACKAGE, "__init__.py"))

    @staticmethod
    def find_distributions(context: Any = None) -> Iterator[Any]:
        """Libraries ask `importlib.metadata` whether mpi4py is there, and which version."""
        from importlib.metadata import Distribution

        class StandIn(Distribution):
            def read_text(self, filename: str) -> str | None:
                return f"Name: mpi4py\nVersion: {VERSION}\n" if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return os.path.join(_PACKAGE, path)

        if getattr(context, "name", None) == "mpi4py":
            yield StandIn()


def install() -> None:
    if _Finder in sys.meta_path:
        return
    if "mpi4py" in sys.modules:
        raise RuntimeError(
            "the real mpi4py has been imported already, so the stand-in comes too late"
        )
    sys.meta_path.insert(0, _Finder)
    if _FINDABLE not in sys.path:
        sys.path.insert(1, _FINDABLE)
