"""Predicted times as tables and as a plot."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..analysis.simulator.predict import Prediction
from ..measure.units import format_seconds, format_size

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_MOST_PANELS = 12


class Ranking(NamedTuple):
    """A collective's algorithms at one number of ranks."""

    collective: str
    ranks: int
    sizes: list[int]
    predictions: dict[str, list[Prediction]]
    """By algorithm, one for each size."""
    left_out: list[str]
    """Why each of the other algorithms is missing."""

    def seconds(self, label: str) -> list[float]:
        # Rounded, so that equal costs tie however their terms were added up.
        return [float(f"{prediction.seconds:.9g}") for prediction in self.predictions[label]]

    def winners(self) -> list[str]:
        """The fastest at each size. A tie goes to the one that is fastest at the most sizes."""
        times = {label: self.seconds(label) for label in self.predictions}
        best = [min(column) for column in zip(*times.values(), strict=True)]
        tied = [[label for label in times if times[label][at] == b] for at, b in enumerate(best)]
        return [max(labels, key=lambda one: sum(one in each for each in tied)) for labels in tied]


def print_table(ranking: Ranking, *, brief: bool) -> None:
    """Print the times with the fastest first, unless `brief`, and then who wins where."""
    print(f"\n{ranking.collective} on {ranking.ranks:,} rank{'s' * (ranking.ranks > 1)}")
    if ranking.predictions:
        if not brief:
            # A narrow terminal would make Rich cut digits off.
            Console(width=10_000).print(_table(ranking))
            last = format_size(ranking.sizes[-1])
            print(f"Messages and bytes are of all ranks. Bytes and scratch are at {last}.")
        runs = groupby(zip(ranking.winners(), ranking.sizes, strict=True), lambda pair: pair[0])
        print("Fastest:", ", ".join(f"{w} from {format_size(next(run)[1])}" for w, run in runs))
    for reason in ranking.left_out:
        print(reason)


def _table(ranking: Ranking) -> Table:
    table = Table("algorithm", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1))
    for title in [*map(format_size, ranking.sizes), "rounds", "messages", "bytes", "scratch"]:
        table.add_column(title, justify="right")
    best = [ranking.seconds(label)[at] for at, label in enumerate(ranking.winners())]
    for label in sorted(ranking.predictions, key=ranking.seconds):
        times = [
            Text(f"* {format_seconds(time)}", "bold") if time == least else format_seconds(time)
            for time, least in zip(ranking.seconds(label), best, strict=True)
        ]
        last = ranking.predictions[label][-1]
        counts = f"{last.rounds:,}", f"{last.messages:,}"
        table.add_row(Text(label), *times, *counts, *map(format_size, (last.bytes, last.scratch)))
    return table


def plot(rankings: Sequence[Ranking], machine: str, path: Path) -> None:
    """Draw time against size for each rank count, or against ranks if those are more."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rankings = [ranking for ranking in rankings if ranking.predictions]
    sizes = rankings[0].sizes
    by_size = len(sizes) >= len(rankings) or len(rankings) <= _MOST_PANELS < len(sizes)
    panels = len(rankings) if by_size else len(sizes)
    columns = min(panels, 3 if panels > 4 else 2)
    rows = -(-panels // columns)
    labels = list(dict.fromkeys(label for ranking in rankings for label in ranking.predictions))
    with rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
        figure = Figure(figsize=(2.5 + 5 * columns, 0.6 + 4 * rows), layout="constrained")
        lines: dict[str | None, Line2D] = {}
        for index in range(panels):
            axes = figure.add_subplot(rows, columns, index + 1)
            if by_size:
                _draw(axes, [(rankings[index], at) for at in range(len(sizes))], labels, by_size)
            else:
                _draw(axes, [(ranking, index) for ranking in rankings], labels, by_size)
            lines |= {line.get_gid(): line for line in axes.lines}
        handles = [lines[str(index)] for index in range(len(labels))]
        figure.legend(handles, labels, loc="outside right center", frameon=False)
        title = textwrap.fill(f"{rankings[0].collective}, simulated: {machine}", 20 + 60 * columns)
        figure.suptitle(title, fontsize=10)
        figure.savefig(path, dpi=120)


def _draw(axes: Axes, cells: list[tuple[Ranking, int]], labels: list[str], by_size: bool) -> None:
    """One panel, whose points are `cells`: a ranking and the index of a size."""
    xs = [max(ranking.sizes[at], 1) if by_size else ranking.ranks for ranking, at in cells]
    winners = [ranking.winners()[at] for ranking, at in cells]
    for index, label in enumerate(labels):
        points = [
            (x, ranking.seconds(label)[at], winner == label)
            for x, winner, (ranking, at) in zip(xs, winners, cells, strict=True)
            if label in ranking.predictions
        ]
        if points:
            x, y, wins = zip(*points, strict=True)
            style = f"C{index % 10}" + ("-", "--", ":")[index // 10 % 3]
            weight = 2 if any(wins) else 1
            axes.plot(x, y, style, gid=str(index), linewidth=weight, zorder=1 + weight)
            axes.scatter(
                x, y, [44 if won else 4 for won in wins], f"C{index % 10}", zorder=2 + weight
            )
    for at in range(1, len(cells)):
        if winners[at] != winners[at - 1]:
            axes.axvline((xs[at] * xs[at - 1]) ** 0.5, color="0.6", linestyle=":", linewidth=1)

    first, at = cells[0]
    name = format_size if by_size else "{:,}".format
    axes.set_title(f"{first.ranks:,} ranks" if by_size else format_size(first.sizes[at]))
    axes.set_xscale("log")
    if any(any(ranking.seconds(label)) for ranking, _ in cells for label in ranking.predictions):
        axes.set_yscale("log")  # one rank may take no time at all
    axes.minorticks_off()
    ticks = xs[:: -(-len(xs) // 8)]
    axes.set_xticks(ticks, [name(x) for x in ticks], fontsize=8)
    axes.yaxis.set_major_formatter(lambda seconds, _: format_seconds(seconds))
    axes.set_xlabel(f"{'block size' if by_size else 'ranks'} (a dot marks the fastest)")
    axes.grid(axis="y", color="0.92")
