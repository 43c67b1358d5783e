"""The caller's side of `roundel.run`: send the function, and turn the outcome into results."""

from __future__ import annotations

import codecs
import inspect
import pickle
import sys
import time
from collections.abc import Callable
from typing import Any

from ...errors import summary
from . import debugger, outcome, pickling, wire
from .functions import Functions
from .launcher import Launcher
from .output import Lines
from .spawn import Spawned


def results(supervisor: Spawned, spec: wire.JobSpec) -> list[Any]:
    launcher = Launcher(supervisor, spec, callers_streams(), debugger.read_input)
    launcher.run()
    return unpack(launcher.results, launcher.failures, spec.ranks, spec.keep_going)


def callers_streams() -> tuple[Lines, Lines]:
    return Lines(_TextWriter("stdout")), Lines(_TextWriter("stderr"))


def pack(
    fn: Callable[..., Any], args: tuple[Any, ...], known: Functions | None = None
) -> wire.Call:
    if inspect.iscoroutinefunction(fn):
        raise TypeError("fn is an async function; pass lambda comm: asyncio.run(fn(comm))")
    try:
        pickled, sources = known.dump_call(fn, args) if known else pickling.dump_code((fn, args))
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(
            f"the function and its arguments can't be sent to the ranks: {error}\n"
            "Create such an object inside the function."
        ) from error
    return wire.Call(pickled, sources, list(sys.argv))


def unpack(
    returned: dict[int, wire.Pickled],
    failed: dict[int, outcome.Failure],
    ranks: int,
    keep_going: bool = False,
) -> list[Any]:
    """The results by rank, or the error for the first cause."""
    values = {}
    for rank in sorted(returned.keys() - failed.keys()) if keep_going or not failed else ():
        try:
            values[rank] = pickling.load(returned.pop(rank))
        except Exception as error:
            reason = f"returned a value that can't be unpickled: {summary(error)}"
            cause = pickling.dump_exception(error)
            failed[rank] = outcome.Failure(rank, time.monotonic(), reason, exception=cause)
    if failed and not keep_going:
        raise outcome.first_cause(failed, ranks).error()
    return [failed[rank].error() if rank in failed else values[rank] for rank in range(ranks)]


class _TextWriter:
    """Writes to `sys.stdout` or `sys.stderr`, which a notebook or a test may have replaced."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def __call__(self, data: bytes) -> None:
        stream, text = getattr(sys, self._name), self._decoder.decode(data)
        if stream is None:
            return
        try:
            stream.write(text)
        except UnicodeEncodeError as error:
            stream.write(text.encode(error.encoding, "backslashreplace").decode(error.encoding))
        stream.flush()
