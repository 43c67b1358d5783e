"""A rank's failure as its launcher learns of it, and the first cause among a job's failures."""

from __future__ import annotations

import time
import traceback
from collections.abc import Mapping
from typing import NamedTuple

from ...errors import RankFailedError
from ...host.processes import describe_exit
from ..failures import exit_status, reason_for, user_frames
from .wire import Ended

# Marks an error that `roundel.run` raised. Its rank belongs to that job, not to the caller's.
_OF_INNER_JOB = "_of_inner_job"


class Failure(NamedTuple):
    rank: int
    time: float  # on the monotonic clock, which all processes of a machine share
    reason: str  # "raised ValueError: x"
    status: int = 1  # as a shell would report it
    traceback: str = ""
    blames: int | None = None  # the rank whose failure led to this one
    exception: bytes | None = None

    def error(self) -> RankFailedError:
        """The error for the caller of `roundel.run`, with the rank's own as its cause."""
        error = of_inner_job(RankFailedError(f"rank {self.rank} {self.reason}", self.rank))
        error.__cause__ = self.cause()
        return error

    def cause(self) -> BaseException | None:
        """The rank's exception, with its traceback as a note."""
        if self.exception is None:
            return None
        from .pickling import load_exception  # only now, since cloudpickle is slow to import

        cause = load_exception(self.exception)
        BaseException.add_note(cause, f"\n{self.traceback.rstrip()}")
        return cause


def of_inner_job(error: RankFailedError) -> RankFailedError:
    setattr(error, _OF_INNER_JOB, True)
    return error


def from_exit(ended: Ended) -> Failure:
    """The failure of a rank that ended without a word."""
    status = ended.code if ended.code >= 0 else 128 - ended.code
    return Failure(ended.rank, ended.time, describe_exit(ended.code), status)


def from_exception(rank: int, error: BaseException) -> Failure:
    now = time.monotonic()
    text = "".join(traceback.format_exception(type(error), error, user_frames(error)))
    return Failure(rank, now, reason_for(error), exit_status(error), text, _blamed_rank(error))


def _blamed_rank(error: BaseException | None) -> int | None:
    seen = set()
    while error is not None and id(error) not in seen and not hasattr(error, _OF_INNER_JOB):
        if isinstance(error, RankFailedError):
            return error.rank
        seen.add(id(error))
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or error.__context__
    return None


def first_cause(failures: Mapping[int, Failure], ranks: int) -> Failure:
    """The failure that the others follow from.

    Time alone can mislead: the peers of a crashed rank may report before its death is known.
    """
    failure = min(failures.values(), key=lambda each: each.time)
    visited = [failure.rank]
    while failure.blames is not None and failure.blames in range(ranks):
        if failure.blames in visited:  # as when a rank closes a communicator, and fails later
            circle = visited[visited.index(failure.blames) :]
            return min((failures[rank] for rank in circle), key=lambda each: each.time)
        if failure.blames not in failures:
            reason = f"left early, and rank {failure.rank} {failure.reason}"
            return failure._replace(rank=failure.blames, reason=reason, blames=None)
        failure = failures[failure.blames]
        visited.append(failure.rank)
    return failure
