"""Time the same mpi4py statements with `roundel.accel` and without it.

    mpiexec -n 2 python benchmarks/accel.py [--seconds 0.15]

Both run in one process, on the same arrays, in alternating batches: a subclass keeps mpi4py's own
methods. Each figure is the median batch of the slowest rank, and the two results must be equal.
"""

import argparse
import re
import statistics
import time

import figures
import numpy as np
from mpi4py import MPI

import roundel.accel
from roundel.measure.report import mpi_title

BATCH_SECONDS = 0.003
SIZES = 8, 1 << 10, 32 << 10, 256 << 10, 1 << 20
STATEMENTS = {
    "Allreduce": "comm.Allreduce(x, y)",
    "Allgather": "comm.Allgather(x, ys)",
    "Alltoall": "comm.Alltoall(xs, ys)",
    "Alltoallv": "comm.Alltoallv([xs, counts, MPI.FLOAT], [ys, counts, MPI.FLOAT])",
    "Reduce_scatter_block": "comm.Reduce_scatter_block(xs, y)",
    "Scan": "comm.Scan(x, y)",
    "Bcast": "comm.Bcast(y if comm.rank else x)",
    "Reduce": "comm.Reduce(x, y)",
    "Gather": "comm.Gather(x, ys)",
    "Scatter": "comm.Scatter(xs, y)",
    "bcast of an array": "got = comm.bcast(x)",
    "allgather of an array": "got = comm.allgather(x)",
}
SHORT_STATEMENTS = {
    "Barrier": "comm.Barrier()",
    "allreduce of a float": "got = comm.allreduce(1.5)",
    "Allreduce with a type code": "comm.Allreduce([x, 'f'], [y, 'f'])",
    "Dup, Allreduce, Free": "new = comm.Dup(); new.Allreduce(x, y); new.Free()",
    "allreduce with a lambda, left to MPI": "got = comm.allreduce(1.5, lambda a, b: a + b)",
}

OWN_METHODS = {
    name: getattr(MPI.Intracomm, name)
    for name in {*re.findall(r"\.(\w+)\(", " ".join((STATEMENTS | SHORT_STATEMENTS).values()))}
}
plain = type("Plain", (MPI.Intracomm,), OWN_METHODS)(MPI.COMM_WORLD)


def runner(statement, comm, names):
    source = f"def run(calls, got=0):\n for _ in range(calls): {statement}\n return got"
    exec(source, scope := {**names, "comm": comm})

    def run(calls):
        names["y"][:] = names["ys"][:] = -1
        plain.Barrier()
        began = time.perf_counter()
        got = scope["run"](calls)
        took = plain.allreduce(time.perf_counter() - began, MPI.MAX)
        return took / calls, np.concatenate([np.ravel(got), names["y"], names["ys"]])

    return run


def cell(statement, nbytes, seconds):
    xs = (np.arange(plain.size * nbytes // 4) % 1000 + plain.rank).astype(np.float32)
    x, counts = xs[: nbytes // 4], [nbytes // 4] * plain.size
    names = {"MPI": MPI, "x": x, "xs": xs, "y": x.copy(), "ys": xs.copy(), "counts": counts}
    runs = [runner(statement, comm, names) for comm in (MPI.COMM_WORLD, plain)]
    calls = [max(int(BATCH_SECONDS / min(run(4)[0] for _ in range(3))), 4) for run in runs]
    times = [], []
    for turn in range(max(int(seconds / BATCH_SECONDS / 2), 5)):
        results = []
        for side in (turn % 2, 1 - turn % 2):
            took, result = runs[side](calls[side])
            times[side].append(took)
            results.append(result)
        if not np.array_equal(*results):
            raise RuntimeError(f"{statement} gives another result under roundel.accel")
    return map(statistics.median, times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.15, help="the time for a cell")
    figures.add_option(parser)
    args = parser.parse_args()
    roundel.accel.install()
    rival = mpi_title(MPI)
    found = [
        figures.Figure("accel", name, nbytes, rival, *cell(statement, nbytes, args.seconds))
        for name, statement in STATEMENTS.items()
        for nbytes in SIZES
    ] + [
        figures.Figure("accel-other", name, 0, rival, *cell(statement, SIZES[0], args.seconds))
        for name, statement in SHORT_STATEMENTS.items()
    ]
    if plain.rank == 0:
        figures.report(args.json, figures.by_size(found), found, [rival])


if __name__ == "__main__":
    main()
