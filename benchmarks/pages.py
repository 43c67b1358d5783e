"""Write the results of compare_mpi.py as Markdown and as a plot."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from scoreboard import Comparison, comparisons, format_ratio, lines, of_row, seconds, target_of

from roundel.cli import bench_plot as plot
from roundel.measure.cell import Record
from roundel.measure.units import format_seconds

DETAILS = {
    "grid": "The grid",
    "between": "Sizes between the grid's points",
    "alignment": "Odd alignments (bytes past a page boundary: input, output)",
    "shared": "Arrays from `comm.empty` (MPI on ordinary arrays)",
    "modes": "Non-blocking and persistent",
    "vary": "New counts or a new length at every call",
    "crowded": "8 ranks",
    "apps": "Whole programs",
    "own": "Roundel's own interface",
    "stand-in": "`roundel.MPI`",
    "making": "Making communicators and datatypes",
}
LEGEND = (
    "Each MPI has a run of its own, in which it alternates with Roundel. A machine's speed drifts "
    "between runs, so a cell's speed-up is the lowest of its runs, and Roundel's time is from that "
    "run. A speed-up in bold is short of its target."
)


def markdown(results: dict[str, Any]) -> str:
    runs = results["runs"]
    mpis = list(dict.fromkeys(run["mpi"] for run in runs if run["mpi"]))
    software = [f"Roundel {results['roundel']}", f"Python {results['python']}"]
    parts = [f"{results['machine']}.\n{', '.join([*software, *results['packages'], *mpis])}."]
    parts += [f"Note: {note}" for note in results["notes"]]
    if judged := [(*line[:3], "met" if line.met else "**missed**") for line in lines(runs)]:
        parts += ["## Targets", _table(["Case", "Target", "Measured", "Result"], judged)]
    detailed = {row: cells for row in DETAILS if (cells := comparisons(of_row(runs, row)))}
    if detailed:
        parts += ["## Each cell", LEGEND]
    for row, cells in detailed.items():
        heading = ["Cell", "Roundel", *mpis, "Speed-up", "Against"]
        rows = [_details(cell, mpis) for cell in cells]
        parts += [f"### {DETAILS[row]}", _table(heading, rows, "---:")]
    return "\n\n".join(parts) + "\n"


def _details(cell: Comparison, mpis: Sequence[str]) -> list[str]:
    times = {run["mpi"]: format_seconds(seconds(run, "mpi")) for run in cell.runs}
    mark = "**" if cell.ratio < (target_of(cell.best) or 0) else ""
    return [
        cell.name,
        format_seconds(seconds(cell.best, "roundel")),
        *(times.get(mpi, "-") for mpi in mpis),
        f"{mark}{format_ratio(cell.ratio)}{mark}",
        cell.best["mpi"].rpartition(" ")[0],
    ]


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]], align: str = "---") -> str:
    rule = ["---", *[align] * (len(heading) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *rows))


def draw(results: dict[str, Any], path: Path) -> bool:
    """Plot the grid and the sizes between its points. False if neither was measured."""
    runs: list[Record] = [run for run in results["runs"] if run["row"] in ("grid", "between")]
    panels: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for cell in comparisons(runs):
        curves, nbytes = panels[cell.best["collective"]], cell.best["nbytes"]
        curves["Roundel"][nbytes] = seconds(cell.best, "roundel")
        for run in cell.runs:
            curves[run["mpi"]][nbytes] = seconds(run, "mpi")
    if panels:
        plot.save(path, f"2 ranks, float32, from Python. {results['machine']}", panels)
    return bool(panels)
