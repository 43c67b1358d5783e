"""Put the results of compare_mpi.py into docs/performance.md.

    python benchmarks/publish.py build/compare/results.json

Only the sections that the results hold are replaced. The summary is then worked out from the page's
own tables, so it covers the other sections too.
"""

from __future__ import annotations

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import pages
from scoreboard import format_ratio, of_row

PAGE = Path(__file__).resolve().parent.parent / "docs" / "performance.md"
CALL_ROWS = ("grid", "own", "stand-in", "making")
"""The rows that the overall mean covers."""


class Figure(NamedTuple):
    """A speed-up on the page. `size` is empty where the name says it all."""

    name: str
    size: str
    ratio: float


def publish(results: dict[str, Any], page: Path = PAGE) -> None:
    text = page.read_text()
    for row, section in pages.sections(results).items():
        text = replace(text, row, section)
    page.write_text(replace(text, "summary", summary(text)))
    if of_row(results["runs"], "grid"):
        pages.draw(results, page.parent / "images" / "performance.svg")


def _find(text: str, name: str) -> re.Match[str]:
    if found := re.search(rf"<!-- {name} -->\n(.*?)<!-- end -->", text, re.DOTALL):
        return found
    raise ValueError(f"the page has no section between <!-- {name} --> and <!-- end -->")


def replace(text: str, name: str, section: str) -> str:
    start, end = _find(text, name).span(1)
    return f"{text[:start]}\n{section}\n\n{text[end:]}"


def show_section(name: str, table: str, machine: str, write: bool) -> None:
    """Print a table that has a script of its own, and with `write` put it on the page."""
    print(section := f"{table}\n\n<sub>{machine}.</sub>")
    if write:
        PAGE.write_text(replace(PAGE.read_text(), name, section))


def figures(section: str) -> Iterator[Figure]:
    for block in re.findall(r"(?:^\|.*\n)+", section, re.MULTILINE):
        heading, _, *rows = (line[2:-2].split(" | ") for line in block.splitlines())
        for name, *texts in rows:
            for column, text in zip(heading[1:], texts, strict=True):
                if ratio := re.match(r"\**([\d.]+)x", text):
                    yield Figure(name, "" if column == "Speed-up" else column, float(ratio[1]))


def summary(text: str) -> str:
    """The mean of each section and of all calls, and every cell that Roundel loses."""
    found = {row: list(figures(_find(text, row)[1])) for row in pages.TITLES}
    groups = {pages.TITLES[row]: found[row] for row in CALL_ROWS}
    groups["**All of the above**"] = [figure for row in CALL_ROWS for figure in found[row]]
    groups |= {pages.TITLES[row]: found[row] for row in found if row not in CALL_ROWS}
    means = [[title, *_statistics(group)] for title, group in groups.items() if group]
    lost = defaultdict(list)
    for row, group in found.items():
        for name, size, ratio in group:
            if ratio < 1:
                lost[pages.TITLES[row], name].append(
                    format_ratio(ratio) + f" at {size}" * bool(size)
                )
    losses = [[*key, ", ".join(ratios)] for key, ratios in lost.items()]
    heading = ["Section", "Geometric mean", "Lowest", "Highest", "Cells lost"]
    parts = [pages.table(heading, means, "---:"), "### Where Roundel loses"]
    parts.append(pages.table(["Section", "Call", "Speed-up"], losses) if lost else "In no cell.")
    return "\n\n".join(parts)


def _statistics(group: list[Figure]) -> list[str]:
    ratios = [figure.ratio for figure in group]
    spread = map(format_ratio, (geometric_mean(ratios), min(ratios), max(ratios)))
    return [*spread, f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)}"]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    publish(json.loads(Path(sys.argv[1]).read_text()))
