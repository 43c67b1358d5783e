"""`roundel verify`: prove the catalogue's algorithms, or those in a file."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from concurrent.futures import as_completed
from functools import partial

from ..algorithms import Algorithm, catalog
from ..algorithms.collectives import COLLECTIVES
from ..analysis.proof.settings import settings
from ..analysis.verify import title, verify
from ..errors import VerificationError
from .loading import algorithms_named
from .options import progress_bar
from .sizes import parse_rank_counts
from .workers import work, workers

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
    found: dict[Job, str] = {}
    done, whole = 0, sum(size**2 for _, size in jobs)
    with progress_bar() as show:
        for job, fault in _run(algorithms, jobs):
            if fault:
                found[job] = fault
            done += job[1] ** 2
            show("proving", done / whole)
    return {index: fault for (index, _), fault in sorted(found.items(), reverse=True)}


def _run(algorithms: list[Algorithm], jobs: list[Job]) -> Iterator[tuple[Job, str | None]]:
    with workers(partial(_check, algorithms), len(jobs)) as pool:
        futures = {pool.submit(work, *job): job for job in jobs}
        for future in as_completed(futures):
            if future.cancelled():
                continue
            (index, size), fault = futures[future], future.result()
            yield (index, size), fault
            if fault:
                for later, job in futures.items():
                    if job[0] == index and job[1] > size:
                        later.cancel()


def _check(algorithms: list[Algorithm], index: int, size: int) -> str | None:
    try:
        verify(algorithms[index], size)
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
