"""What the launcher, the supervisor and the ranks tell each other.

The launcher is the process that calls `roundel.run`, or the `roundel run` command. It starts one
fresh interpreter, the supervisor, which forks the ranks. Each rank writes to three pipes: its
stdout, its stderr and its reports. The supervisor passes all of that on over one socket, so the
launcher needs a handful of descriptors however many ranks there are.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import NamedTuple

STDOUT, STDERR, REPORTS = STREAMS = range(3)
CHUNK = 1 << 16  # the most that is read from a pipe at a time
LARGEST_MESSAGE = CHUNK + 1024
REPORT_LENGTH = struct.Struct("Q")  # comes before each pickled report


class Call(NamedTuple):
    """Each rank calls a function."""

    pickled: bytes  # the function and its arguments
    sources: dict[str, list[str]]  # code that is in no file, such as a notebook's cells
    argv: list[str]


class Program(NamedTuple):
    """Each rank runs a script or a module."""

    argv: list[str]
    is_module: bool = False
    install_mpi4py: Callable[[], None] | None = None  # makes `import mpi4py` give the stand-in
    recording: int | None = None  # an inherited descriptor, for a trace


class JobSpec(NamedTuple):
    """To the supervisor: what to run, and how."""

    work: Call | Program
    ranks: int
    timeout: float | None = None
    keep_going: bool = False


class Written(NamedTuple):
    """To the launcher: a rank wrote to one of its streams."""

    rank: int
    stream: int
    data: bytes


class Ended(NamedTuple):
    """To the launcher: a rank's process is gone."""

    rank: int
    code: int  # the exit status, or minus the signal
    time: float
    stopped: bool  # the supervisor had been told to end it


class Stop(NamedTuple):
    """To the supervisor: signal one rank, or all, after a delay."""

    signum: int
    delay: float = 0.0
    rank: int | None = None
