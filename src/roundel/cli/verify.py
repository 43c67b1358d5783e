"""`roundel verify`: prove the catalogue's algorithms, or those in a file."""

from __future__ import annotations

import argparse
import sys
from functools import partial

from ..algorithms import Algorithm, catalog
from ..algorithms.collectives import COLLECTIVES
from ..algorithms.loading import algorithms_named
from ..analysis.proof.settings import settings
from ..analysis.proof.verify import title, verify
from ..errors import VerificationError
from .options import progress_bar
from .quantities import parse_rank_counts
from .workers import finished

Job = tuple[int, int]
"""The index of an algorithm, and a rank count."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="?",
        metavar="FILE.py[:function]",
        help="prove these algorithms, not the catalogue",
    )
    parser.add_argument(
        "-n",
        "--ranks",
        type=parse_rank_counts,
        default="1-33,64",
        help="the rank counts to prove (default: %(default)s)",
    )


def main(args: argparse.Namespace) -> int:
    algorithms = _whole_catalog() if args.file is None else algorithms_named(args.file)
    jobs = [
        (index, size)
        for size in sorted(args.ranks)
        for index, algorithm in enumerate(algorithms)
        if any(settings(algorithm, size))
    ]
    if not jobs:
        raise ValueError("nothing is left to verify: the conditions rule out these rank counts")

    faults = _find_faults(algorithms, jobs)
    checked = {index for index, _ in jobs}
    for index, algorithm in enumerate(algorithms):
        if index in faults:
            print(faults[index], end="\n\n", file=sys.stderr)
        elif index not in checked:
            print(f"skipped {title(algorithm)}: its conditions rule out these rank counts")
        elif args.file is not None:
            sizes = [size for owner, size in jobs if owner == index]
            print(f"proved {title(algorithm)} at {_name_sizes(sizes)}")
    print(
        f"{len(checked) - len(faults)} of {len(checked)} algorithms proved at "
        f"{_name_sizes(args.ranks)}, where their conditions hold"
    )
    return 1 if faults else 0


def _whole_catalog() -> list[Algorithm]:
    return [
        algorithm
        for inter in (False, True)
        for collective in COLLECTIVES
        for algorithm in catalog(collective, inter=inter).values()
    ]


def _find_faults(algorithms: list[Algorithm], jobs: list[Job]) -> dict[int, str]:
    """The fault at the smallest rank count, for each algorithm that has one."""
    found: dict[int, tuple[int, str]] = {}
    done, whole = 0, sum(size**2 for _, size in jobs)
    with progress_bar() as show:
        # The jobs come by rank count, so a later one can't find a smaller fault.
        needed = (job for job in jobs if job[0] not in found)
        for (index, size), fault in finished(partial(_check, algorithms), needed):
            if fault and (index not in found or size < found[index][0]):
                found[index] = size, fault
            done += size**2
            show("proving", done / whole)
    return {index: fault for index, (_, fault) in found.items()}


def _check(algorithms: list[Algorithm], job: Job) -> str | None:
    try:
        verify(algorithms[job[0]], job[1])
    except VerificationError as error:
        return str(error)
    return None


def _name_sizes(sizes: list[int]) -> str:
    """Rank counts with their runs joined, such as `1-33, 64 ranks`."""
    runs: list[list[int]] = []
    for size in sorted(sizes):
        if runs and runs[-1][-1] == size - 1:
            runs[-1][1:] = [size]
        else:
            runs.append([size])
    words = ", ".join("-".join(map(str, run)) for run in runs)
    return "1 rank" if words == "1" else f"{words} ranks"
