"""Prove an algorithm right by running all ranks' schedules on symbolic data."""

from __future__ import annotations

import operator
import os
import traceback
from collections.abc import Iterable
from typing import SupportsIndex

from ...algorithms import Algorithm
from ...errors import VerificationError
from ...schedule import Schedule, Setting
from . import Fault, prove
from .faults import quote
from .settings import placements, settings


def verify(algorithm: Algorithm, ranks: int | Iterable[int] = range(1, 17)) -> None:
    """Prove `algorithm` right at each of these rank counts, or raise `VerificationError`.

    The error is for the smallest count that fails. Counts that the algorithm's conditions rule
    out are skipped. The proof holds for any lengths, and says nothing of other rank counts.
    """
    for size in _sizes_to_check(algorithm, ranks):
        for setting in settings(algorithm, size):
            if any(schedule.uses_hosts for schedule in _prove(algorithm, setting)):
                for hosts in placements(size):
                    _prove(algorithm, setting._replace(hosts=hosts))


def verify_setting(algorithm: Algorithm, setting: Setting) -> list[Schedule]:
    """Prove `algorithm` right in one setting, whichever ranks call it in place.

    Gives each rank's schedule for separate arrays.
    """
    if condition := algorithm.unmet(setting):
        raise ValueError(f"{title(algorithm)} needs {condition}")
    return _prove(algorithm, setting)


def verify_together(algorithm: Algorithm, other: Algorithm, setting: Setting) -> None:
    """Prove that each rank may run either of two algorithms, in place or not."""
    _prove(algorithm, setting, other)


def _sizes_to_check(algorithm: Algorithm, ranks: int | Iterable[int]) -> list[int]:
    """Those of the rank counts that the algorithm's conditions allow, from the smallest up."""
    if not isinstance(algorithm, Algorithm):
        raise TypeError(
            f"verify takes an Algorithm, not {type(algorithm).__name__}; "
            'make one with @roundel.algorithm("allgather") or take one from roundel.catalog'
        )
    counts: Iterable[SupportsIndex] = ranks if isinstance(ranks, Iterable) else [ranks]
    try:
        asked = sorted(set(map(operator.index, counts)))
    except TypeError:
        raise TypeError(f"ranks must be a whole number or several, not {ranks!r}") from None
    if not asked or asked[0] < 1:
        raise ValueError(f"ranks must be one or more counts of at least 1, not {asked}")
    sizes = [size for size in asked if any(settings(algorithm, size))]
    if not sizes:
        last = Setting(asked[-1], first_group=algorithm.inter)
        condition = algorithm.unmet(last) or "2 or more ranks"
        raise ValueError(f"nothing is left to verify: {title(algorithm)} needs {condition}")
    return sizes


def _prove(algorithm: Algorithm, setting: Setting, *others: Algorithm) -> list[Schedule]:
    """Prove one setting, and return its schedules for separate arrays."""
    forms = [
        [form for each in (algorithm, *others) for form in _forms(each, setting, rank)]
        for rank in range(setting.size)
    ]
    try:
        prove(algorithm, forms)
    except Fault as fault:
        mixed = "".join(f"where some ranks run {other.name!r}, " for other in others)
        raise _wrong(algorithm, setting, f"{mixed}{fault}") from None
    return [schedules[0] for schedules in forms]


def _forms(algorithm: Algorithm, setting: Setting, rank: int) -> list[Schedule]:
    shifts = () if setting.first_group else algorithm.definition.shifts(setting, rank)
    return [written(algorithm, setting, rank, shift) for shift in (None, *dict.fromkeys(shifts))]


def written(
    algorithm: Algorithm, setting: Setting, rank: int, shift: int | None = None
) -> Schedule:
    """One rank's schedule. An exception in the author's code is a fault, with its line."""
    try:
        return algorithm.schedule(setting, rank, shift)
    except (Exception, SystemExit) as error:  # an exit with status 0 would pass for a proof
        what = f"rank {rank} raises {type(error).__name__}: {error}\n    {_authors_line(error)}"
        raise _wrong(algorithm, setting, what) from error


def _wrong(algorithm: Algorithm, setting: Setting, what: str) -> VerificationError:
    return VerificationError(
        f"{title(algorithm)} is wrong at {_describe(algorithm, setting)}: {what}"
    )


def _authors_line(error: BaseException) -> str:
    """The innermost line of the traceback in the author's folder, so not in the builder."""
    ours = (__name__, Algorithm.__module__)
    lines = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") not in ours
    ]
    if not lines:  # the function could not even be called
        return "An algorithm is a function of one argument, the builder."
    folder = os.path.dirname(lines[0][0])
    return quote(*[line for line in lines if os.path.dirname(line[0]) == folder][-1])


def title(algorithm: Algorithm) -> str:
    """How messages name an algorithm."""
    kind = f"two-group {algorithm.collective}" if algorithm.inter else algorithm.collective
    return f"{kind} algorithm {algorithm.name!r}"


def _describe(algorithm: Algorithm, setting: Setting) -> str:
    size, root, hosts, first, domains = setting
    words = [f"{size} ranks" if size > 1 else "1 rank"]
    if first:
        words.append(f"in groups of {first} and {size - first} numbered straight through")
    if algorithm.definition.rooted:
        words.append(f"root {root}")
    if hosts:
        words.append(f"on hosts {list(hosts)}")
    if domains:
        words.append(f"pinned to domains {list(domains)}")
    return ", ".join(words)
