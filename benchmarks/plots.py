"""Draw the plots of the performance page, as small SVG files."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import matplotlib
import matplotlib.figure
from figures import Counts, Figure

from roundel.measure.units import exact_size, format_size

Groups = Mapping[str, Sequence[Figure]]
COLOURS = "#0072b2", "#e69f00", "#009e73", "#8856a7", "#d55e00", "#555555"
MARKERS = "osD^vP"
STYLE = {
    "font.size": 9,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Arial"],
    "svg.fonttype": "none",
    "svg.hashsalt": "roundel",  # so that the same figures give the same file
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "grid.color": "#e4e4e4",
    "axes.axisbelow": True,
}


def save(path: Path, groups: Groups, label: str) -> None:
    """A mark for each cell: over its size, or beside its name if no cell has a size."""
    cells = [cell for group in groups.values() for cell in group]
    names = [] if any(cell.nbytes for cell in cells) else list({cell.call: 0 for cell in cells})
    with matplotlib.rc_context(STYLE):
        size = 7.2, 0.9 + 0.19 * len(names) if names else 2.9
        figure = matplotlib.figure.Figure(figsize=size, layout="constrained")
        axes = figure.add_subplot()
        ratios = [cell.ratio for cell in cells]
        limits = min(0.9, *ratios) / 1.08, max(1.1, *ratios) * 1.08
        if names:
            _by_name(axes, groups, names)
            axes.set(xscale="log", xlim=limits, xlabel=label)
            axes.axvspan(limits[0], 1, color="#fbe4e4", zorder=0)
        else:
            _by_size(axes, groups, sorted({cell.nbytes for cell in cells}))
            axes.set(yscale="log", ylim=limits, ylabel=label)
            axes.axhspan(limits[0], 1, color="#fbe4e4", zorder=0)
        _mark_ratios(axes.xaxis if names else axes.yaxis, *limits)
        if len(groups) > 1:
            figure.legend(loc="outside upper center", ncols=2 + (len(groups) == 3), frameon=False)
        _write(path, figure)


def save_counts(path: Path, counts: Counts) -> None:
    """A panel for each count, with a curve for each call over the number of ranks."""
    with matplotlib.rc_context(STYLE):
        figure = matplotlib.figure.Figure(figsize=(7.2, 2.9), layout="constrained")
        for column, (label, curves) in enumerate(counts.items(), 1):
            axes = figure.add_subplot(1, len(counts), column)
            for index, (call, curve) in enumerate(curves.items()):
                style = {"color": COLOURS[index], "marker": MARKERS[index], "markersize": 4}
                axes.plot(list(curve), list(curve.values()), label=call, linewidth=1.2, **style)
            most = max(max(curve.values()) for curve in curves.values())
            axes.set(yscale="log" if most > 1000 else "linear", xlabel="ranks", ylabel=label)
            axes.yaxis.set_major_formatter("{x:,g}")
            axes.yaxis.set_ticks([], minor=True)
            axes.set_ylim(bottom=int(most > 1000))
            axes.grid(axis="y")
        figure.legend(handles=axes.lines, loc="outside upper center", ncols=3, frameon=False)
        _write(path, figure)


def _marks(axes: Any, index: int, title: str, xs: list[float], ys: list[float]) -> None:
    style = {"color": COLOURS[index], "markersize": 4, "markeredgewidth": 0, "alpha": 0.75}
    axes.plot(xs, ys, MARKERS[index], label=title.replace("`", ""), **style)


def _by_name(axes: Any, groups: Groups, names: list[str]) -> None:
    for index, (title, cells) in enumerate(groups.items()):
        rows = [names.index(cell.call) for cell in cells]
        _marks(axes, index, title, [cell.ratio for cell in cells], rows)
    axes.set_yticks(range(len(names)), [name.replace("`", "") for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(axis="y")


def _by_size(axes: Any, groups: Groups, sizes: list[int]) -> None:
    sizes = sorted(sizes, key=lambda size: not size)  # the cells without one come last
    for index, (title, cells) in enumerate(groups.items()):
        shift = 0.14 * (index - (len(groups) - 1) / 2)
        place = {size: column + shift for column, size in enumerate(sizes)}
        _marks(axes, index, title, [place[c.nbytes] for c in cells], [c.ratio for c in cells])
        means = {
            place[size]: geometric_mean(ratios)
            for size in filter(None, sizes)
            if (ratios := [cell.ratio for cell in cells if cell.nbytes == size])
        }
        axes.plot(list(means), list(means.values()), color=COLOURS[index], linewidth=1.2)
    labels = [exact_size(size) if size else "other" for size in sizes]
    if len(sizes) > 8:
        labels = [format_size(size).replace(" ", "\n") if size else "other" for size in sizes]
    axes.set_xticks(range(len(sizes)), labels)
    axes.set_xlim(-0.5, len(sizes) - 0.5)


def _mark_ratios(axis: Any, low: float, high: float) -> None:
    steps = [1] if high / low > 2000 else [1, 2, 5] if high / low > 20 else [1, 1.5, 2, 3, 5, 7]
    if high / low < 2.5:
        steps = [1, 1.1, 1.2, 1.4, 1.6, 2, 4, 5, 6, 7, 8, 9]
    ticks = [step * 10.0**power for power in range(-5, 5) for step in steps]
    ticks = [tick for tick in ticks if low <= tick <= high]
    axis.set_ticks(ticks, [f"{tick:g}x" for tick in ticks])
    axis.set_ticks([], minor=True)
    axis.grid()


def _write(path: Path, figure: Any) -> None:
    """Save it without the digits, names and spaces that don't show."""
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(file := io.StringIO(), format="svg", metadata=metadata)
    svg = re.sub(r"\s+", " ", file.getvalue()[file.getvalue().index("<svg") :])
    svg = re.sub(r"(\d\.\d\d)\d{2,}(?=[ \")])", r"\1", svg)
    svg = re.sub(r'(?<=<g) id="[^"]*"', "", svg)
    path.write_text(svg.replace("> <", "><").strip() + "\n")
