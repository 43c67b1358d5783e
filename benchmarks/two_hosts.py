"""Compare Roundel with MPICH's own collectives between two hosts, and print Markdown.

    sudo python benchmarks/two_hosts.py

The hosts are those of scripts/on_two_hosts.py. The times come from `roundel bench`, with one rank
on each host. The block that this prints belongs in docs/clusters.md.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from roundel.measure.units import format_seconds, format_size

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))
from on_two_hosts import Hosts, prepare_or_exit, two_hosts

COLLECTIVES = ("alltoall", "allgather", "reduce_scatter", "allreduce", "bcast")
MIB = 2**20
VECTOR = 16 * MIB
MOST_VOLUME = 1.1

_ALLREDUCES = """
import sys, numpy as np, roundel
comm, (nbytes, calls) = roundel.world(), map(int, sys.argv[1:])
x = np.arange(nbytes // 4, dtype=np.uint32)
for _ in range(calls):
    assert (comm.allreduce(x + comm.rank) == comm.size * x + sum(range(comm.size))).all()
"""


def target(nbytes: int) -> float | None:
    """The most that Roundel may take, as a multiple of MPI's time."""
    return 1.25 if nbytes == 8 else 1.1 if nbytes >= MIB else None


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


def markdown(results: dict[str, Any], volume: list[float]) -> str:
    rows: dict[str, dict[int, str]] = defaultdict(dict)
    for cell in results["cells"]:
        ours, theirs = (cell["times"][name]["seconds"] for name in ("roundel", "mpi"))
        ratio = _judged(ours / theirs, target(cell["nbytes"]))
        rows[cell["collective"]][cell["nbytes"]] = f"{format_seconds(ours)} ({ratio})"
    sizes = list(rows[COLLECTIVES[0]])
    table = [
        ["Block", *map(format_size, sizes)],
        ["---", *["---:"] * len(sizes)],
        *([name, *cells.values()] for name, cells in rows.items()),
        ["*target*", *(f"{most}x" if (most := target(size)) else "" for size in sizes)],
    ]
    there, back = (_judged(share, MOST_VOLUME, digits=3) for share in volume)
    return "\n".join(
        [
            f"{results['machine']}.",
            f"Roundel {results['roundel']}, {results['mpi']} over TCP, Python {results['python']}.",
            "",
            *(f"| {' | '.join(row)} |" for row in table),
            "",
            f"With 2 x 4 ranks, an allreduce of {format_size(VECTOR)} puts {there} the vector on "
            f"the link in one direction\nand {back} in the other. The target is {MOST_VOLUME}x.",
        ]
    )


def _judged(ratio: float, most: float | None, digits: int = 2) -> str:
    text = f"{ratio:.{digits}f}x"
    return f"**{text}**" if most and ratio > most else text


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--sizes", default="8,1k,32k,1M,16M", help="default: %(default)s")
    parser.add_argument("--time", default="1s", help="for each cell; default: %(default)s")
    args = parser.parse_args()
    prepare_or_exit()
    with two_hosts() as hosts:
        results = time_collectives(hosts, args.sizes, args.time)
        print(markdown(results, link_volume(hosts, (4, 4), interleaved=False, calls=4)))


if __name__ == "__main__":
    main()
