"""Give a program Roundel's collectives without changing it: `python -m roundel.accel app.py`."""

from __future__ import annotations

import os
import sys
from types import ModuleType

from .compat.imports import after_import
from .compat.pytorch import hooks

__all__ = ["install"]

_USAGE = """\
usage: python -m roundel.accel [options] (SCRIPT | -m MODULE | -c CODE) [ARGS ...]

Run a program under mpiexec, srun or torchrun, with Roundel's collectives.

options:
  --report    at the end, print which of mpi4py's collectives Roundel served, and their times
  --share-arrays
              once MPI has started, make large NumPy arrays where peers can read them
  -h, --help  show this help and exit
"""
_FLAGS = ("--report", "--share-arrays")

_installed = False


def install() -> None:
    """Do for this program what `python -m roundel.accel` does.

    Every rank must call it, before it first uses MPI or makes a process group.
    It imports no library by itself.
    """
    _install(set())


def _install(flags: set[str]) -> None:
    global _installed
    if _installed:
        return
    _installed = True
    after_import("mpi4py.MPI", lambda module: _serve_mpi4py(module, flags))
    hooks.take_gloo_groups()
    after_import("torch", lambda module: hooks.install())


def _serve_mpi4py(module: ModuleType, flags: set[str]) -> None:
    if module.get_vendor()[0] != "Roundel":  # the stand-in needs no help
        from .compat.mpi4py.accel import methods

        methods.install("--report" in flags, "--share-arrays" in flags)


def _main(arguments: list[str]) -> None:
    from .launch import program

    flags, kind, argv = _parse(arguments)
    _install(flags)
    if kind == "-c":
        sys.argv[:] = ["-c", *argv[1:]]
        program.run_code(argv[0])
    else:
        sys.argv[:] = argv
        program.run(argv[0], is_module=kind == "-m")


def _parse(arguments: list[str]) -> tuple[set[str], str, list[str]]:
    """Our flags; "-m", "-c" or ""; and the program with its arguments."""
    flags, argv = set(), list(arguments)
    while argv and argv[0] in _FLAGS:
        flags.add(argv.pop(0))
    kind = argv.pop(0) if argv and argv[0].startswith("-") else ""
    if kind in ("-h", "--help"):
        print(_USAGE, end="")
        raise SystemExit(0)
    if kind not in ("", "--", "-m", "-c"):
        raise _refusal(f"there is no option {kind}")
    if not argv:
        raise _refusal("name a script, a module with -m, or code with -c")
    if kind in ("", "--") and not os.path.exists(argv[0]):
        raise _refusal(f"there is no file {argv[0]!r}")
    return flags, kind, argv


def _refusal(cause: str) -> SystemExit:
    print(f"{_USAGE.splitlines()[0]}\nroundel.accel: {cause}", file=sys.stderr)
    return SystemExit(2)


if __name__ == "__main__":
    # The program may import this module too, and must find it installed.
    from importlib import import_module

    import_module("roundel.accel")._main(sys.argv[1:])
