"""The exceptions and warnings that Roundel raises. Every folder may import this file."""

from __future__ import annotations

from collections.abc import Iterable


class RoundelError(Exception):
    """The base of Roundel's own errors."""

    __module__ = "roundel"


class MismatchError(RoundelError):
    """The ranks disagree about a call."""

    __module__ = "roundel"


class DeadlockError(RoundelError):
    """Ranks wait for each other in a cycle."""

    __module__ = "roundel"


class RankFailedError(RoundelError):
    """A rank raised, left early, crashed or was killed. `rank` is its number in the world."""

    __module__ = "roundel"

    def __init__(self, message: str, rank: int) -> None:
        super().__init__(message, rank)
        self.rank = rank

    def __str__(self) -> str:
        return str(self.args[0])


class VerificationError(RoundelError):
    """An algorithm's schedules are wrong."""

    __module__ = "roundel"


class MismatchWarning(RuntimeWarning):
    """Something that is legal, but almost surely a mistake."""

    __module__ = "roundel"


def summary(error: BaseException) -> str:
    """Any exception in a few words, as in "ValueError: no"."""
    try:
        message = str(error).encode(errors="backslashreplace").decode()
    except Exception:
        message = "<its str() failed>"
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def name_ranks(ranks: Iterable[int]) -> str:
    *most, last = map(str, sorted(ranks))
    return f"ranks {', '.join(most)} and {last}" if most else f"rank {last}"
