"""What a benchmark finds, as data and as Markdown."""

from __future__ import annotations

import argparse
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from roundel.measure.units import exact_size, format_seconds

Counts = dict[str, dict[str, dict[str, int]]]
"""By what is counted, by call, and by the number of ranks."""


class Figure(NamedTuple):
    """Roundel's time for a cell and one rival's, from a run in which they took turns."""

    group: str
    """The line of the page's summary that it counts in."""
    call: str
    nbytes: int
    """0 where the name says it all."""
    rival: str
    roundel_seconds: float
    rival_seconds: float

    @property
    def ratio(self) -> float:
        return self.rival_seconds / self.roundel_seconds


def lowest(figures: Iterable[Figure]) -> list[Figure]:
    """Each cell once, against the rival that did best there."""
    cells = defaultdict(list)
    for figure in figures:
        cells[figure.group, figure.call, figure.nbytes].append(figure)
    return [min(each, key=lambda figure: figure.ratio) for each in cells.values()]


def format_ratio(ratio: float) -> str:
    """A speed-up, rounded down, so that a loss never reads as a tie."""
    digits = 2 if ratio >= 0.1 else 1 - math.floor(math.log10(ratio))
    return f"{int(round(ratio * 10**digits, 6)) / 10**digits:.{digits}f}x"


def marked(ratio: float) -> str:
    return f"**{format_ratio(ratio)}**" if ratio < 1 else format_ratio(ratio)


def table(heading: Sequence[str], rows: Iterable[Sequence[str]], align: str = "---:") -> str:
    rule = ["---", *[align] * (len(heading) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *rows))


def by_size(figures: Iterable[Figure]) -> str:
    """A line for each call. A cell has the speed-up, and Roundel's time."""
    calls: dict[str, dict[int, str]] = defaultdict(dict)
    for each in lowest(figures):
        text = f"{marked(each.ratio)} ({format_seconds(each.roundel_seconds)})"
        calls[each.call][each.nbytes] = text
    sizes = sorted({size for texts in calls.values() for size in texts})
    return table(
        ["Call", *(exact_size(size) if size else "Speed-up" for size in sizes)],
        ([call, *(texts.get(size, "") for size in sizes)] for call, texts in calls.items()),
    )


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the results")


def report(
    path: Path | None,
    text: str,
    figures: Sequence[Figure] = (),
    software: Sequence[str] = (),
    counts: Counts | None = None,
) -> None:
    """Print a script's Markdown, and save what performance.py needs."""
    print(text, flush=True)
    if path:
        found = {"text": text, "figures": figures, "software": software, "counts": counts or {}}
        path.write_text(json.dumps(found))
