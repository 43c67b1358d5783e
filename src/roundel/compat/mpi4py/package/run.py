"""`python -m mpi4py`, whose job is to end all ranks when one fails. Roundel always does that."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from roundel.compat.mpi4py.base.config import rc
from roundel.launch import program

_USAGE = "usage: -m mpi4py [-rc KEY=VALUE,...] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]"


def set_abort_status(status: Any) -> None:
    """A rank that fails ends its job in any case."""


def run_command_line(args: Sequence[str] | None = None) -> None:
    """Run a script, `-m module` or `-c code`, as Python would."""
    sys.argv[:] = sys.argv[1:] if args is None else args
    if not sys.argv or (sys.argv[0].startswith("-") and sys.argv[0] not in ("-m", "-c")):
        raise SystemExit(_USAGE)
    if sys.argv[0] == "-c":
        program.run_code(sys.argv.pop(1))
    elif sys.argv[0] == "-m":
        del sys.argv[0]
        program.run(sys.argv[0], is_module=True)
    else:
        program.run(sys.argv[0], is_module=False)


def main() -> None:
    args = sys.argv[1:]
    while len(args) > 1 and args[0] in ("-rc", "--rc"):
        for key, _, value in (item.partition("=") for item in args[1].split(",")):
            rc(**{key: {"True": True, "False": False, "None": None}.get(value, value)})
        del args[:2]
    run_command_line(args)


if __name__ == "__main__":
    main()
