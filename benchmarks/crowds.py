"""Time a barrier among hundreds of ranks on this machine, and see what they use.

python benchmarks/crowds.py [--ranks 64,128,256,512]
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

import figures
import numpy as np

import roundel
from roundel.cli.quantities import parse_rank_counts
from roundel.measure.units import format_seconds

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from scenarios import job_of, kilobytes

HEADING = [
    "Ranks",
    "A barrier",
    "Shared memory",
    "A rank's address space",
    "Share of a core, waiting",
]


def measure(comm):
    comm.allreduce(1.0)
    batches = []
    for _ in range(11):
        began = time.monotonic()
        for _ in range(10):
            comm.barrier()
        batches.append((time.monotonic() - began) / 10)
    shared = os.fstat(job_of(comm).segment.fd).st_blocks * 512
    comm.barrier()
    began, used = time.monotonic(), time.process_time()
    time.sleep(2 * (comm.rank == 0))
    comm.barrier()
    share = (time.process_time() - used) / (time.monotonic() - began)
    comm.barrier()
    return statistics.median(batches), shared, kilobytes("VmSize") * 1024, share


def row(ranks):
    found = np.array(roundel.run(measure, ranks, timeout=120))
    seconds, shared, mapped, _ = found.max(axis=0)
    sizes = (f"{nbytes / 2**20:.0f} MiB" for nbytes in (shared, mapped))
    return [str(ranks), format_seconds(seconds), *sizes, f"{found[:, -1].mean():.2%}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=parse_rank_counts, default=[64, 128, 256, 512])
    figures.add_option(parser)
    args = parser.parse_args()
    figures.report(args.json, figures.table(HEADING, map(row, args.ranks)))
