"""`roundel.run`: call a function on several ranks."""

from __future__ import annotations

import codecs
import operator
import pickle
import sys
import time
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

from . import failures, pickling, wire
from .launcher import Launcher
from .output import Lines


def run(
    fn: Callable[..., Any],
    ranks: int,
    args: Iterable[Any] = (),
    *,
    timeout: float | None = None,
    keep_going: bool = False,
) -> list[Any]:
    """Call `fn(comm, *args)` on `ranks` new processes, and return the results by rank.

    `fn` may be a lambda or a closure. It, its arguments and its result travel by pickle.
    `timeout` is the number of seconds that any one wait for other ranks may last.

    If a rank fails, the job ends and `RankFailedError` is raised for the first cause, with that
    rank's exception as its `__cause__`. With `keep_going` the other ranks go on instead, and a
    failed rank's entry in the list is its `RankFailedError`.
    """
    ranks, timeout = _checked_ranks(ranks), _checked_timeout(timeout)
    plan = wire.Plan(_pack(fn, args), ranks, timeout, bool(keep_going))
    launcher = Launcher(plan, Lines(_TextWriter("stdout")), Lines(_TextWriter("stderr")))
    launcher.run()
    failed = launcher.failures
    results = {} if failed and not keep_going else _unpack(launcher.results, failed)
    if failed and not keep_going:
        raise failures.first_cause(failed, ranks).error()
    return [failed[rank].error() if rank in failed else results[rank] for rank in range(ranks)]


def _checked_ranks(ranks: int) -> int:
    if isinstance(ranks, bool) or not hasattr(ranks, "__index__"):
        raise TypeError(f"ranks must be a whole number, not {ranks!r}")
    if ranks < 1:
        raise ValueError(f"ranks must be at least 1, not {ranks}")
    return operator.index(ranks)


def _checked_timeout(timeout: object) -> float | None:
    if timeout is None:
        return None
    if not isinstance(timeout, Real):
        raise TypeError(f"timeout must be a number of seconds or None, not {timeout!r}")
    if not float(timeout) > 0:
        raise ValueError(f"timeout must be positive, not {timeout}")
    return None if timeout == float("inf") else float(timeout)


def _pack(fn: Callable[..., Any], args: Iterable[Any]) -> wire.Call:
    if not callable(fn):
        raise TypeError(f"fn must be callable as fn(comm, *args), not {type(fn).__name__}")
    if not isinstance(args, tuple | list):  # an array or a string would be taken apart
        raise TypeError(f"args must be a tuple, not {type(args).__name__}. For one, pass args=(x,)")
    try:
        pickled, sources = pickling.dump_code((fn, tuple(args)))
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(
            f"the function and its arguments can't be sent to the ranks: {error}\n"
            "Create such an object inside the function."
        ) from error
    return wire.Call(pickled, sources, list(sys.argv))


def _unpack(pickled: dict[int, bytes], failed: dict[int, failures.Failure]) -> dict[int, Any]:
    """Load the results, and add to `failed` the ranks whose result can't be loaded here."""
    results = {}
    for rank in sorted(pickled.keys() - failed.keys()):
        try:
            results[rank] = pickle.loads(pickled.pop(rank))
        except Exception as error:
            reason = f"returned a value that can't be unpickled: {failures.summary(error)}"
            cause = pickling.dump_exception(error)
            failed[rank] = failures.Failure(rank, time.monotonic(), reason, exception=cause)
    return results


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
