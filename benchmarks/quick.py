"""Time some of the cells of compare_mpi.py briefly, and print them. It writes no files.

    python benchmarks/quick.py                                # every call, beside this Python's MPI
    python benchmarks/quick.py 'scatter*' sendrecv --rows own --sizes 8,32k
    python benchmarks/quick.py --rows apps --mpis openmpi intel

It times the Roundel that this Python imports. `--mpis` takes the environments that compare_mpi.py
or mpi_envs.py has made, and changes nothing in them.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import geometric_mean

from figures import format_ratio
from launching import measure
from mpi_envs import CHECKOUT, WHEELS, Mpi
from plan import ROWS, Task
from scoreboard import Comparison, against_yardstick, comparisons, of_row

import roundel
from roundel.cli.quantities import parse_sizes
from roundel.measure.units import exact_size

DEFAULT_ROWS = ["grid", "own", "stand-in", "making", "patterns"]
CALL_ROWS = [
    *DEFAULT_ROWS,
    "large",
    "apps",
    "between",
    "long",
    "six",
    "alignment",
    "shared",
    "modes",
    "vary",
    "crowded",
]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add(
        "patterns",
        nargs="*",
        metavar="NAME",
        help="a call or a program, with * and ?; default: all",
    )
    add("--rows", nargs="+", choices=CALL_ROWS, default=DEFAULT_ROWS)
    add("--sizes", type=parse_sizes, help="such as 8,32k; default: all up to 1 MiB")
    add("--mpis", nargs="+", choices=WHEELS, help="default: the one beside this Python")
    add("--envs", type=Path, default=CHECKOUT / "build" / "mpis", metavar="FOLDER")
    add("--seconds", type=float, default=0.1, help="as in compare_mpi.py (default 0.1)")
    return parser.parse_args()


def main() -> int:
    args = parse()

    def wanted(task: Task) -> bool:
        size = task.arguments.get("nbytes")
        if size and not (size in args.sizes if args.sizes else size <= 2**20):
            return False
        return any(fnmatchcase(task.name, pattern) for pattern in args.patterns or ["*"])

    if not any(wanted(task) for row in args.rows for task in ROWS[row].tasks):
        sys.exit(f"No cell of the rows {', '.join(args.rows)} has such a name and size.")
    mpis = [Mpi(name, args.envs.resolve() / name) for name in args.mpis or ()] or [_this_mpi()]
    for mpi in mpis:
        if not (mpi.folder / "bin" / "mpiexec").exists():
            sys.exit(f"{mpi.folder} has no mpiexec. Run benchmarks/mpi_envs.py, and give --mpis.")
    with tempfile.TemporaryDirectory() as folder:  # so that no other package comes along
        Path(folder, "roundel").symlink_to(Path(roundel.__file__).parent)
        paths = [folder, os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        runs, failures, disturbed = measure(args.rows, mpis, args.seconds, wanted)
    rows = {row: cells for row in args.rows if (cells := comparisons(of_row(runs, row)))}
    for row, cells in rows.items():
        print("\n".join(table(row, cells)), end="\n\n")
    for name, ratio in against_yardstick(runs).items():
        print(f"{name}: {ratio:.2f} times as long as the plainer call")
    for row, cells in (rows | {"overall": comparisons(runs)}).items():
        if cells:
            print(summary(row, cells))
    if disturbed:
        print(f"Other programs were busy during {', '.join(disturbed)}.")
    for failure in failures:
        print(failure)
    return int(bool(failures))


def _this_mpi() -> Mpi:
    folder = Path(sys.prefix)
    marks = {"openmpi": "ompi_info", "intel": "impi_info"}
    found = [name for name, mark in marks.items() if (folder / "bin" / mark).exists()]
    return Mpi(found[0] if found else "mpich", folder)


def table(row: str, cells: Sequence[Comparison]) -> Iterator[str]:
    """A line for each call, and a column for each size. A lost cell has a mark."""
    sizes = sorted({cell.size for cell in cells if cell.size})
    lines: dict[str, dict[int, str]] = defaultdict(dict)
    for cell in cells:
        text = f"{cell.microseconds} {format_ratio(cell.ratio):>6}{'!' if cell.ratio < 1 else ' '}"
        lines[cell.call][sizes.index(cell.size) if cell.size else 0] = text
    heading = f"{row}: µs Roundel/MPI"
    width = max(map(len, [heading, *lines]))
    yield f"{heading:{width}}" + "".join(f"{exact_size(size):>19} " for size in sizes)
    for name, texts in lines.items():
        yield f"{name:{width}}" + "".join(f"{texts.get(i, ''):>20}" for i in range(max(texts) + 1))


def summary(row: str, cells: Sequence[Comparison]) -> str:
    mean = format_ratio(geometric_mean(cell.ratio for cell in cells))
    worst = min(cells, key=lambda cell: cell.ratio)
    lost = f"{sum(cell.ratio < 1 for cell in cells)} of {len(cells)} lost (!)"
    return f"{row:9} mean {mean}, {lost}, lowest {format_ratio(worst.ratio)}: {worst.name}"


if __name__ == "__main__":
    sys.exit(main())
