"""The `roundel` command. Each module is one command, with `configure(parser)` and `main(args)`."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from ..errors import RoundelError
from ..version import __version__

COMMANDS = {
    "run": "start a script or a module on several ranks",
    "bench": "time the collectives, beside mpi4py if it is there",
    "list": "list the algorithms with their conditions and costs",
    "verify": "prove the catalogue's algorithms, or those in a file",
    "simulate": "predict the time of a collective's algorithms",
    "show": "print or draw an algorithm's schedule",
    "tune": "measure this machine and save the best algorithms for it",
    "info": "print what this machine allows and which paths are in use",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    words = sys.argv[1:] if argv is None else [*argv]  # `list` here may be the command's module
    parser = argparse.ArgumentParser(
        prog="roundel", description="Collectives for Python processes."
    )
    parser.add_argument("--version", action="version", version=f"roundel {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:  # the other commands' imports would slow this one's start
            module = import_module(f".{name}", __name__)
            module.configure(command)
    # Names may follow options, except in `run`, where the rest of the line is the script's.
    if words and words[0] in COMMANDS.keys() - {"run"}:
        args = commands.choices[words[0]].parse_intermixed_args(words[1:])
    else:
        args = parser.parse_args(words)
    try:
        status = int(module.main(args) or 0)
        if sys.stdout:
            sys.stdout.flush()
        return status
    except BrokenPipeError:  # as in `roundel show ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more as it ends
        return 128 + signal.SIGPIPE
    except (RoundelError, ValueError, OSError) as error:
        print(f"roundel {words[0]}: {error}", file=sys.stderr)
        return 2 if isinstance(error, ValueError) else 1
    except KeyboardInterrupt:
        return 130
