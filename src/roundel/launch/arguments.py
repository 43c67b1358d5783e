"""Check the arguments that describe a job, before anything is made for it."""

from __future__ import annotations

import operator
from numbers import Real

from ..engine.segment import MAX_RANKS


def check_ranks(ranks: int, name: str = "ranks") -> int:
    if isinstance(ranks, bool) or not hasattr(ranks, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {ranks!r}")
    if ranks < 1:
        raise ValueError(f"{name} must be at least 1, not {ranks}")
    if ranks > MAX_RANKS:
        raise ValueError(f"one machine runs at most {MAX_RANKS} ranks, not {ranks}")
    return operator.index(ranks)


def check_timeout(timeout: object) -> float | None:
    if timeout is None:
        return None
    if not isinstance(timeout, Real):
        raise TypeError(f"timeout must be a number of seconds or None, not {timeout!r}")
    if not float(timeout) > 0:
        raise ValueError(f"timeout must be positive, not {timeout}")
    return None if timeout == float("inf") else float(timeout)


def check_call(fn: object, args: object) -> None:
    if not callable(fn):
        raise TypeError(f"fn must be callable as fn(comm, *args), not {type(fn).__name__}")
    if not isinstance(args, (tuple, list)):  # an array or a string would be taken apart
        raise TypeError(f"args must be a tuple, not {type(args).__name__}. For one, pass args=(x,)")
