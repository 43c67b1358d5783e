"""Compare Roundel with MPICH's own collectives between two hosts, and print Markdown.

    sudo python benchmarks/two_hosts.py

The hosts are those of scripts/on_two_hosts.py. The times come from `roundel bench`, with one rank
on each host.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import figures

from roundel.measure.units import format_size

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))
from on_two_hosts import Hosts, prepare_or_exit, two_hosts

COLLECTIVES = ("alltoall", "allgather", "reduce_scatter", "allreduce", "bcast")
MIB = 2**20
VECTOR = 16 * MIB

_ALLREDUCES = """
import sys, numpy as np, roundel
comm, (nbytes, calls) = roundel.world(), map(int, sys.argv[1:])
x = np.arange(nbytes // 4, dtype=np.uint32)
for _ in range(calls):
    assert (comm.allreduce(x + comm.rank) == comm.size * x + sum(range(comm.size))).all()
"""


def time_collectives(hosts: Hosts, sizes: str, seconds: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "results.json")
        bench = "-m", "roundel", "bench", *COLLECTIVES, "--sizes", sizes, "--time", seconds
        command = hosts.command((1, 1), sys.executable, *bench, "--json", file)
        subprocess.run(command, check=True, stdout=sys.stderr)
        return dict(json.loads(file.read_text()))


def link_volume(hosts: Hosts, ranks: tuple[int, int], interleaved: bool, calls: int) -> list[float]:
    """What each host sends for an allreduce, in vectors. Headers and start-up count too."""
    before = hosts.sent()
    program = sys.executable, "-c", _ALLREDUCES, str(VECTOR), str(calls)
    subprocess.run(hosts.command(ranks, *program, interleaved=interleaved), check=True, timeout=100)
    return [(now - then) / calls / VECTOR for now, then in zip(hosts.sent(), before, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--sizes", default="8,1k,32k,1M,16M", help="default: %(default)s")
    parser.add_argument("--time", default="1s", help="for each cell; default: %(default)s")
    figures.add_option(parser)
    args = parser.parse_args()
    prepare_or_exit()
    with two_hosts() as hosts:
        results = time_collectives(hosts, args.sizes, args.time)
        there, back = link_volume(hosts, (4, 4), interleaved=False, calls=4)
    found = [
        figures.Figure("hosts", cell["collective"], cell["nbytes"], results["mpi"], *times)
        for cell in results["cells"]
        for times in [[cell["times"][name]["seconds"] for name in ("roundel", "mpi")]]
    ]
    text = figures.by_size(found) + (
        f"\n\nWith 2 x 4 ranks, an allreduce of {format_size(VECTOR)} puts {there:.3f} times the "
        f"vector on the link in one direction, and {back:.3f} times in the other."
    )
    figures.report(args.json, text, found, [results["mpi"]])


if __name__ == "__main__":
    main()
