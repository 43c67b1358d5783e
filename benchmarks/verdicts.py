"""Turn the runs of measurements.py into figures, and into the report of compare_mpi.py."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from figures import Figure, marked, table
from scoreboard import (
    JUDGES,
    Comparison,
    against_a_copy,
    against_yardstick,
    comparisons,
    lines,
    of_row,
    seconds,
)

from roundel.cli import bench_plot as plot
from roundel.measure.cell import Record
from roundel.measure.units import format_seconds

FACTS = ("overlap", "half", "memory", "allocation", "startup")
"""Rows that give no speed-ups."""
GROUPS_APART = {
    "apps": {", on `roundel.MPI`": "apps-stand-in"},
    "large": {", shared": "shared-transposes"},
}
"""By row and the end of a name, the cells that have a line of their own in the summary."""


def figures(runs: list[Record]) -> list[Figure]:
    return [
        Figure(*_place(run["row"], cell.call), cell.size or 0, run["mpi"], *times)
        for cell in comparisons(run for run in runs if run["row"] not in FACTS)
        for run in cell.runs
        for times in [(seconds(run, "roundel"), seconds(run, "mpi"))]
    ]


def _place(row: str, call: str) -> tuple[str, str]:
    """The group that a call counts in, and its name there."""
    for suffix, group in GROUPS_APART.get(row, {}).items():
        if call.endswith(suffix):
            return group, call.removesuffix(suffix)
    return row, call


def facts(row: str, runs: list[Record]) -> str:
    """What a row found beside speed-ups over MPI."""
    if row in FACTS:
        return "\n".join(f"- {line.case}: {line.measured}." for line in JUDGES[row](runs))
    if row == "shared":
        plain, ratios = "a local copy of the output", against_a_copy(runs)
    else:
        names = (run["times"]["yardstick"]["name"] for run in runs if "yardstick" in run["times"])
        plain, ratios = next(names, ""), against_yardstick(runs)
    rows = [[name, f"{ratio:.2f}"] for name, ratio in ratios.items()]
    return table(["Call", f"Time over that of {plain}"], rows) if rows else ""


def markdown(results: dict[str, Any]) -> str:
    """The verdict on each target, and then every row."""
    software = dict.fromkeys(each for run in results["runs"] for each in run.get("software", ()))
    parts = [f"{results['machine']}. " + ", ".join([f"Roundel {results['roundel']}", *software])]
    parts += [f"Note: {note}" for note in results["notes"]]
    judged = [(*line[:3], "met" if line.met else "**missed**") for line in lines(results["runs"])]
    if judged:
        parts += ["## Targets", table(["Case", "Target", "Measured", "Result"], judged, "---")]
    for row in dict.fromkeys(run["row"] for run in results["runs"]):
        runs = of_row(results["runs"], row)
        parts.append(f"## {row}")
        if row not in FACTS:
            parts.append(_by_mpi(comparisons(runs), list(dict.fromkeys(r["mpi"] for r in runs))))
        parts.append(facts(row, runs))
    return "\n\n".join(filter(None, parts)) + "\n"


def _by_mpi(cells: Sequence[Comparison], mpis: Sequence[str]) -> str:
    def line(cell: Comparison) -> list[str]:
        times = {run["mpi"]: format_seconds(seconds(run, "mpi")) for run in cell.runs}
        ours, against = seconds(cell.best, "roundel"), cell.best["mpi"].rpartition(" ")[0]
        theirs = [times.get(mpi, "-") for mpi in mpis]
        return [cell.name, format_seconds(ours), *theirs, marked(cell.ratio), against]

    return table(["Cell", "Roundel", *mpis, "Speed-up", "Against"], map(line, cells))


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
