"""Measure Roundel beside Open MPI, MPICH and Intel MPI, and judge it against its targets.

    python benchmarks/compare_mpi.py
    python benchmarks/compare_mpi.py --rows grid modes --mpis openmpi --collectives alltoall
    python benchmarks/compare_mpi.py --rows own stand-in

It needs only Python and a C compiler. Each MPI comes from its wheel, into a virtual environment
with mpi4py and this checkout, and runs with its default settings. The results are printed as
Markdown, and saved as results.md, results.json and results.svg. For a short look at a few
cells, use quick.py. To renew docs/performance.md, use performance.py.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
from pathlib import Path

import mpi_envs
from mpi_envs import Mpi

HERE = Path(__file__).resolve().parent
ROW_NAMES = {
    "grid": "five collectives at five sizes, on 2 ranks",
    "own": "the other calls of Roundel's own interface",
    "stand-in": "the same mpi4py code on roundel.MPI and on mpi4py",
    "making": "making communicators and datatypes",
    "patterns": "transposes, shuffles, halos and pending messages",
    "large": "large calls with no out, and transposes of shared arrays",
    "apps": "whole programs",
    "between": "sizes between the grid's points",
    "long": "blocks of 64 KiB to 64 MiB",
    "alignment": "arrays at odd addresses",
    "shared": "arrays from comm.empty",
    "modes": "non-blocking and persistent calls",
    "vary": "new counts or a new length at every call",
    "six": "6 ranks",
    "crowded": "8 ranks",
    "overlap": "progress during a sleep",
    "half": "float16 and bfloat16 sums",
    "memory": "extra memory of an in-place alltoall",
    "allocation": "making arrays inside comm.sharing()",
    "startup": "the time to start two ranks",
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {name:10} {text}" for name, text in ROW_NAMES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROW_NAMES, default=list(ROW_NAMES), metavar="ROW")
    add("--collectives", nargs="+", metavar="NAME", help="leave out the cells of all others")
    add("--seconds", type=float, default=0.5, help="the time for a cell of the grid (default 0.5)")
    add("--out", type=Path, default=HERE.parent / "build" / "compare", metavar="FOLDER")
    mpi_envs.add_options(parser)
    add("--prepared", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> int:
    args = parse()
    if not args.prepared:
        # This Python may have nothing installed, so the rest runs in the first environment.
        first, *others = dict.fromkeys(args.mpis)
        for name in others:
            mpi_envs.prepare(name, args.envs, args.in_place)
        home = mpi_envs.prepare(first, args.envs, args.in_place, ["matplotlib", "ml_dtypes"])
        os.execv(home.python, [str(home.python), *sys.argv, "--prepared"])
    return compare(
        args, [Mpi(name, args.envs.resolve() / name) for name in dict.fromkeys(args.mpis)]
    )


def compare(args: argparse.Namespace, mpis: list[Mpi]) -> int:
    """Measure, report, and return 1 if a run failed. A missed target is no failure."""
    import verdicts
    from launching import distrust, measure

    from roundel.measure.report import header

    args.out.mkdir(parents=True, exist_ok=True)
    runs, failures, disturbed = measure(
        args.rows,
        mpis,
        args.seconds,
        lambda task: (
            not args.collectives or task.arguments.get("collective") in (None, *args.collectives)
        ),
    )
    notes = failures + [distrust(row) for row in disturbed]
    if args.collectives:
        notes.append(f"the only collectives measured are {', '.join(args.collectives)}.")
    results = header() | {"notes": notes, "runs": runs}
    (args.out / "results.json").write_text(json.dumps(results) + "\n")
    text = verdicts.markdown(results)
    (args.out / "results.md").write_text(text)
    print(text, end="")
    if not verdicts.draw(results, args.out / "results.svg"):
        (args.out / "results.svg").unlink(missing_ok=True)  # it would be an earlier run's
    print(f"Saved in {args.out}", file=sys.stderr)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
