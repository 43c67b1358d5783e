"""What the launcher, the supervisor and the ranks tell each other.

The launcher is the process that calls `roundel.run` or owns a `Team`, or the `roundel run` command.
It starts one fresh interpreter, the supervisor, which forks the ranks. The supervisor passes their
stdout and stderr on over one socket, and all ranks send their reports over another. So a job takes
a handful of the launcher's descriptors, however many ranks there are.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

STDOUT, STDERR = STREAMS = range(2)
CHUNK = 1 << 16  # the most that is read from a pipe at a time


Pickled = tuple[Any, Sequence[Any]]
"""A value's pickle, and its large buffers."""


class Call(NamedTuple):
    """Each rank calls a function."""

    pickled: Pickled  # the function and its arguments
    sources: dict[str, list[str]]  # code that is in no file, such as a notebook's cells
    argv: list[str]


class Program(NamedTuple):
    """Each rank runs a script, a module or some code."""

    argv: list[str]
    is_module: bool = False
    install_mpi4py: Callable[[], None] | None = None  # makes `import mpi4py` give the stand-in
    recording: int | None = None  # an inherited descriptor, for a trace
    shares_arrays: bool = False
    code: str | None = None  # as after `python -c`
    python_flags: tuple[str, ...] = ()


class JobSpec(NamedTuple):
    """To the supervisor: what to run, and how."""

    work: Call | Program | None  # None for a team, whose ranks await orders
    ranks: int
    timeout: float | None = None
    keep_going: bool = False
    grace: float | None = None  # the seconds before each step of ending a rank by force
    affinities: tuple[frozenset[int], ...] = ()  # the cores to pin each rank to


# From the launcher to the supervisor


class Stop(NamedTuple):
    """Signal one rank, or all, after a delay."""

    signum: int
    delay: float = 0.0
    rank: int | None = None
    spares_starters: bool = False  # the delay stands still while a rank is starting


class Pass(NamedTuple):
    """Give all ranks a signal that the launcher has had, unless they have had it too."""

    signum: int


class Interrupt(NamedTuple):
    """Give the ranks of a team SIGINT, now."""


class Drain(NamedTuple):
    """Pass on all that the ranks have written, and then send this back."""

    serial: int


# From the supervisor to the launcher


class Stirred(NamedTuple):
    """Comes before the supervisor reads the first output since the last `Drain`."""


class Written(NamedTuple):
    """A rank wrote to one of its streams."""

    rank: int
    stream: int
    data: bytes


class Ended(NamedTuple):
    """A rank's process is gone."""

    rank: int
    code: int  # the exit status, or minus the signal
    time: float
    stopped: bool  # the supervisor had been told to end it


# From a rank to the launcher, beside `outcome.Failure`


class Returned(NamedTuple):
    rank: int
    value: Pickled


class HookWrote(NamedTuple):
    """The program's own `sys.excepthook` has written this about the rank's failure."""

    rank: int
    text: str


class Debugging(NamedTuple):
    """Comes with a channel on which a debugger asks for its commands."""

    rank: int


class Ready(NamedTuple):
    """A team's rank is up. This comes with the channel for its orders."""

    rank: int


class Answer(NamedTuple):
    """A team's rank has carried out an order."""

    rank: int
    serial: int
    content: Any  # for a `Run`, a `Pickled` or a `Failure`; for a `Settle`, a `Settled`
    tally: bytes  # as from `Engine.tally`
    needs_mending: bool
    has_written: bool  # some of its output is still in its pipes


class Settled(NamedTuple):
    activity: int  # it stays the same while nothing happens
    is_quiet: bool
    has_world: bool


# From a team's owner to a rank. Each goes with a serial number.


Run = tuple[Pickled, dict[str, list[str]], list[str], list[str] | None, str | None]
"""The fields of a `Call`, and the owner's `sys.path` and folder where they have changed.

This and an `Answer` travel as plain tuples, since pickling a class costs more than an empty run.
"""


class Recheck(NamedTuple):
    """All ranks have returned, so all that they sent has come. Fail if it shows a skipped call."""


class Settle(NamedTuple):
    """End all requests, and read what has come."""


class Mend(NamedTuple):
    """Nothing is in flight. Drop all messages, and make each communicator whole again."""

    calls: bytes  # as for `Engine.mend`
    new_world: bool


Chore = Recheck | Settle | Mend
