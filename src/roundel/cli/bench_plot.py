"""Plot time against block size, with a panel for each collective."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..measure.units import format_size

Curves = Mapping[str, Mapping[int, float]]
"""Seconds by block size, for each label of a panel."""
COLUMNS = 3


def save(path: Path, title: str, panels: Mapping[str, Curves]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    columns = min(len(panels), COLUMNS)
    rows = -(-len(panels) // columns)
    with rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
        figure = Figure(figsize=(max(4.2 * columns, 7), 3.3 * rows + 0.4), layout="constrained")
        figure.suptitle(title, fontsize="medium", wrap=True)
        for index, (name, curves) in enumerate(panels.items(), 1):
            _draw(figure.add_subplot(rows, columns, index), name, curves)
        figure.savefig(path)


def _draw(axes: Any, name: str, curves: Curves) -> None:
    for label, curve in curves.items():
        sizes = sorted(curve)
        style = "o-" if label.startswith("Roundel") else ".--"
        axes.plot(sizes, [curve[size] * 1e6 for size in sizes], style, label=label, markersize=4)
    axes.set_xscale("symlog", base=2, linthresh=1)  # a barrier's size is 0
    axes.set_yscale("log")
    sizes = sorted({size for curve in curves.values() for size in curve})
    ticks = sizes[:: -(-len(sizes) // 6)]
    axes.set_xticks(ticks, [format_size(size) for size in ticks])
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.yaxis.set_minor_formatter(_minor_labels())
    axes.set(title=name, xlabel="block size", ylabel="µs per call")
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")


def _minor_labels() -> Any:
    """Plain numbers between the powers of ten, shown only where the axis spans few of those."""
    from matplotlib.ticker import LogFormatter

    return LogFormatter()
