"""Tune, and then hold the simulator and the default choice to fresh measurements.

    python benchmarks/predictions.py

It tunes into a temporary file, and prints the Markdown for "Accuracy" in docs/tuning.md.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from itertools import permutations
from pathlib import Path

import roundel
from roundel.cli.options import describe_machine
from roundel.cli.quantities import parse_rank_counts, parse_sizes
from roundel.host.identity import describe as hardware
from roundel.measure.arrays import Arrays
from roundel.measure.cell import Cell
from roundel.measure.contenders import with_roundel
from roundel.measure.timing import race
from roundel.measure.tuner import distinct
from roundel.measure.units import format_seconds, format_size
from roundel.selection import tuning

COLLECTIVES = ("alltoall", "allgather", "reduce_scatter", "allreduce", "bcast", "reduce")
DEFAULT = "default"
PASSES = 3
MOST_BYTES = 1 << 26  # in one block for each pair of ranks


def measure(comm, sizes, seconds):
    """By collective and size, each pass's time of the default call and each forced algorithm."""
    cells = {}
    for collective in COLLECTIVES * PASSES:
        entrants = {DEFAULT: None} | {each.name: each for each in distinct(comm, collective)}
        for nbytes in sizes:
            if nbytes * comm.size**2 <= MOST_BYTES:
                arrays = Arrays(Cell(collective, nbytes), comm.rank, comm.size)
                calls = {name: with_roundel(comm, arrays, each) for name, each in entrants.items()}
                times = cells.setdefault((collective, nbytes), {name: [] for name in calls})
                for name, timing in race(comm, calls, seconds * len(calls) / PASSES).items():
                    times[name].append(timing.seconds)
    return cells


def behind(times):
    """The default call's time over that of the best forced algorithm, compared pass by pass."""
    return max(
        statistics.median(ours / theirs for ours, theirs in zip(times[DEFAULT], each, strict=True))
        for each in times.values()
    )


def predictions(cells, machine):
    """Lines that put predicted beside measured time at 2 ranks."""
    sizes = sorted({nbytes for _, nbytes in cells})
    rows, errors, noise = {}, [], []
    for (collective, nbytes), times in cells.items():
        for name in [name for name in times if name != DEFAULT]:
            predicted = roundel.simulate(roundel.catalog(collective)[name], 2, nbytes, machine)
            measured = statistics.median(times[name])
            errors.append(abs(predicted.seconds / measured - 1))
            noise += [abs(one / other - 1) for one, other in permutations(times[name], 2)]
            pair = f"{format_seconds(predicted.seconds)} / {format_seconds(measured)}"
            rows.setdefault(collective, {}).setdefault(name, []).append(pair)
    yield f"The machine fitted at 2 ranks: {describe_machine(machine)}."
    yield ""
    yield f"| Predicted / measured, 2 ranks | {' | '.join(map(format_size, sizes))} |"
    yield "|---" + "|--:" * len(sizes) + "|"
    for collective, by_name in rows.items():
        name, pairs = next(iter(by_name.items()))
        yield f"| {collective} `{name}` | {' | '.join(pairs)} |"
    yield ""
    yield (
        f"The table has each collective's first algorithm. Over all {len(errors)} pairs of an "
        f"algorithm and a size, the median error is **{statistics.median(errors):.0%}**, "
        f"and the worst {max(errors):.0%}. Taking one pass as the prediction for another gives a "
        f"median error of {statistics.median(noise):.0%}."
    )


def choices(results):
    """Lines on how the default call compares with the best forced algorithm."""
    yield "| Ranks | Cells where the default is within 10% of the best | Its time in the others |"
    yield "|--:|--:|---|"
    for ranks, cells in results.items():
        ratios = {cell: behind(times) for cell, times in cells.items()}
        misses = [
            f"{collective} {format_size(nbytes)} {ratio:.2f}x"
            for (collective, nbytes), ratio in ratios.items()
            if ratio > 1.1
        ]
        hits = len(cells) - len(misses)
        yield f"| {ranks} | **{hits} of {len(cells)}** | {', '.join(misses) or 'none'} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--ranks", type=parse_rank_counts, default="2,8", help="default: %(default)s")
    add("--sizes", type=parse_sizes, default="8,1k,32k,1M,16M", help="default: %(default)s")
    add("--tune", default="50", metavar="SECONDS", help="for each rank count; default: 50")
    add("--time", type=float, default=0.3, help="seconds for each contender in each cell")
    args = parser.parse_args()

    results, lines = {}, [f"Measured on {hardware()}.", ""]
    with tempfile.TemporaryDirectory() as folder:
        path = os.environ[tuning.VARIABLE] = os.path.join(folder, "tuning.json")
        for ranks in args.ranks:
            tune = [sys.executable, "-m", "roundel", "tune", "-n", str(ranks)]
            limits = ["--seconds", args.tune, "--max-size", str(max(args.sizes))]
            subprocess.run([*tune, *limits], stdout=sys.stderr, check=True)
            results[ranks] = roundel.run(measure, ranks=ranks, args=(args.sizes, args.time))[0]
            if ranks == 2:
                lines += [*predictions(results[2], tuning.load(Path(path)).machine), ""]
    print(*lines, *choices(results), sep="\n")


if __name__ == "__main__":
    main()
