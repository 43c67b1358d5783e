"""Count what a call costs its busiest rank, among more ranks than this machine can time.

    python benchmarks/scaling.py [--ranks 8,64,512]

The ranks are real, the engine does the counting, and every result is checked. Each call is forced
to the algorithm that is the default where every rank has a core.
"""

import argparse
from collections import defaultdict

import figures
import numpy as np

import roundel
from roundel.cli.quantities import parse_rank_counts
from roundel.engine.native import group_of
from roundel.measure.units import format_size
from roundel.runtime.job import limits_for
from roundel.schedule import Setting
from roundel.selection.selector import Selector

CALLS = [
    *[(collective, 8) for collective in ("bcast", "allgather", "allreduce", "alltoall")],
    *[(collective, 32768) for collective in ("bcast", "allreduce")],
]
REPEATS = 3  # the first call also sends its signature's text, and a late peer gets probed
HEADING = ["Call", "Ranks", "Algorithm", "Sent", "Received", "Writes", "Bytes copied"]
PLOTTED = {"messages sent": "Sent", "bytes copied": "Bytes copied"}


def arrays(comm, collective, nbytes):
    """The arguments, of which the last gets the result, and what that must be."""
    block, ranks = np.arange(nbytes // 8), np.arange(comm.size)[:, None]
    x, expected = block + comm.rank, (block + ranks).ravel()
    if collective == "bcast":
        return [x], block
    if collective == "alltoall":
        x = np.tile(x, comm.size)
    elif collective == "allreduce":
        expected = comm.size * block + ranks.sum()
    return [x, np.zeros_like(expected)], expected


def count(comm, names):
    """For each call, this rank's counts."""
    engine, found = group_of(comm).job.engine, []
    for (collective, nbytes), name in zip(CALLS, names, strict=True):
        repeats = []
        for _ in range(REPEATS):
            arguments, expected = arrays(comm, collective, nbytes)
            comm.barrier()
            before = engine.counts()
            getattr(comm, collective)(*arguments, algorithm=name)
            repeats.append(np.subtract(engine.counts(), before))
            if not np.array_equal(arguments[-1], expected):
                raise RuntimeError(f"{collective} {name} gave a wrong result")
        found.append(np.min(repeats, axis=0))
    return found


def rows(ranks):
    selector = Selector(1, None, limits_for(ranks))
    names = [selector.choose(name, Setting(ranks), nbytes, True).name for name, nbytes in CALLS]
    busiest = np.max(roundel.run(count, ranks=ranks, args=(names,)), axis=0)
    for (collective, nbytes), name, counts in zip(CALLS, names, busiest, strict=True):
        call = f"{collective}, {format_size(nbytes)}"
        yield [call, str(ranks), f"`{name}`", *(f"{each:,}" for each in counts)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=parse_rank_counts, default="8,64,512")
    figures.add_option(parser)
    args = parser.parse_args()
    by_call = zip(*map(rows, args.ranks), strict=True)
    lines = [row for call in by_call for row in call]
    counts = {title: defaultdict(dict) for title in PLOTTED}
    for line in lines:
        for title, column in PLOTTED.items():
            counts[title][line[0]][line[1]] = int(line[HEADING.index(column)].replace(",", ""))
    figures.report(args.json, figures.table(HEADING, lines), counts=counts)


if __name__ == "__main__":
    main()
