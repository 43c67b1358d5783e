"""Write the results of compare_mpi.py as Markdown and as a plot."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from scoreboard import (
    JUDGES,
    Comparison,
    against_a_copy,
    against_yardstick,
    comparisons,
    format_ratio,
    lines,
    of_row,
    seconds,
)

from roundel.cli import bench_plot as plot
from roundel.measure.cell import Record
from roundel.measure.units import exact_size, format_seconds

TITLES = {
    "grid": "Five collectives",
    "own": "Roundel's own interface",
    "stand-in": "`roundel.MPI`",
    "making": "Making communicators and datatypes",
    "patterns": "Transposes, shuffles, halos and pending messages",
    "large": "Large results and shared transposes",
    "apps": "Whole programs",
    "between": "Sizes between the grid's points",
    "long": "Long blocks",
    "alignment": "Odd alignments",
    "shared": "Arrays from `comm.empty`",
    "modes": "Non-blocking and persistent",
    "vary": "New counts or a new length at every call",
    "six": "6 ranks",
    "crowded": "8 ranks",
    "overlap": "Progress during a sleep",
    "half": "16-bit floats",
    "memory": "Memory",
    "allocation": "Making shared arrays",
    "startup": "Starting ranks",
}
BY_SIZE = ("own", "stand-in")
"""Rows with so many cells that a line of the table holds all sizes of a call."""
FACTS = ("overlap", "half", "memory", "allocation", "startup")
"""Rows that give no speed-ups."""


def markdown(results: dict[str, Any]) -> str:
    """The verdict on each target, and then every section."""
    parts = [f"Note: {note}" for note in results["notes"]]
    judged = [(*line[:3], "met" if line.met else "**missed**") for line in lines(results["runs"])]
    if judged:
        parts += ["## Targets", table(["Case", "Target", "Measured", "Result"], judged)]
    for row, text in sections(results).items():
        parts += [f"## {TITLES[row]}", text]
    return "\n\n".join(parts) + "\n"


def sections(results: dict[str, Any]) -> dict[str, str]:
    """The figures of each row that was measured, with what they were measured on."""
    return {
        row: _section(results, row, runs)
        for row in TITLES
        if (runs := of_row(results["runs"], row))
    }


def _section(results: dict[str, Any], row: str, runs: list[Record]) -> str:
    mpis = list(dict.fromkeys(run["mpi"] for run in runs if run["mpi"]))
    if row in FACTS:
        parts = ["\n".join(f"- {line.case}: {line.measured}." for line in JUDGES[row](runs))]
    else:
        cells = comparisons(runs)
        parts = [_by_size(cells) if row in BY_SIZE else _by_mpi(cells, mpis)]
    if row == "shared" and (ratios := against_a_copy(runs)):
        times = ", ".join(f"{name} {ratio:.2f}x" for name, ratio in ratios.items())
        parts.append(f"Times as multiples of a local copy of the output: {times}.")
    if ratios := against_yardstick(runs):
        plain = next(run["times"]["yardstick"] for run in runs if "yardstick" in run["times"])
        heading = ["Call", f"Time over that of {plain['name']}"]
        parts.append(table(heading, [[name, f"{r:.2f}"] for name, r in ratios.items()], "---:"))
    parts += [f"Note: {note}" for note in results["notes"] if note.startswith(f"{row} ")]
    software = [f"Roundel {results['roundel']}", f"Python {results['python']}"]
    software += results["packages"] + mpis
    return "\n\n".join([*parts, f"<sub>{results['machine']}. {', '.join(software)}.</sub>"])


def _by_mpi(cells: Sequence[Comparison], mpis: Sequence[str]) -> str:
    def line(cell: Comparison) -> list[str]:
        times = {run["mpi"]: format_seconds(seconds(run, "mpi")) for run in cell.runs}
        ours, against = seconds(cell.best, "roundel"), cell.best["mpi"].rpartition(" ")[0]
        theirs = [times.get(mpi, "-") for mpi in mpis]
        return [cell.name, format_seconds(ours), *theirs, _marked(cell), against]

    return table(["Cell", "Roundel", *mpis, "Speed-up", "Against"], map(line, cells), "---:")


def _by_size(cells: Sequence[Comparison]) -> str:
    sizes = sorted({cell.size for cell in cells if cell.size})
    calls: dict[str, dict[int | None, str]] = defaultdict(dict)
    for cell in cells:
        calls[cell.call][cell.size] = f"{_marked(cell)} ({cell.microseconds})"
    sized = [
        [call, *(texts.get(size, "-") for size in sizes)]
        for call, texts in calls.items()
        if None not in texts
    ]
    unsized = [[call, texts[None]] for call, texts in calls.items() if None in texts]
    tables = [(["Call", *map(exact_size, sizes)], sized), (["Call", "Speed-up"], unsized)]
    return "\n\n".join(table(heading, rows, "---:") for heading, rows in tables if rows)


def _marked(cell: Comparison) -> str:
    return f"**{format_ratio(cell.ratio)}**" if cell.ratio < 1 else format_ratio(cell.ratio)


def table(heading: Sequence[str], rows: Iterable[Sequence[str]], align: str = "---") -> str:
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
