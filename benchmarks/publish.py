"""Keep the figures of docs/performance.md, and write the page's generated parts from them.

docs/performance.csv has every comparison, and docs/performance.json each section's tables and what
it ran on. So a run of some sections leaves the others as they were. On the page, a generated part
stands between `<!-- KIND NAME -->` and `<!-- end -->`, and `PARTS` has the kinds.
"""

from __future__ import annotations

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from claims import CLAIMS, Claim
from figures import Counts, Figure, by_size, format_ratio, lowest, table

from roundel.measure.units import exact_size

PAGE = Path(__file__).resolve().parent.parent / "docs" / "performance.md"


@dataclass
class Section:
    """What one row of plan.py, or one script, found."""

    run: dict[str, str]
    """Its `start`, `command` and `machine`, alike for the sections that ran together."""
    figures: list[Figure] = field(default_factory=list)
    text: str = ""
    software: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    script: str = ""
    counts: Counts = field(default_factory=dict)


Sections = dict[str, Section]


def publish(new: Sections, page: Path = PAGE) -> None:
    import plots  # here, since nothing else needs matplotlib

    (page.parent / "images").mkdir(exist_ok=True)
    _store(load(page) | new, page)
    sections = load(page)  # as rounded in the files
    page.write_text(render(page.read_text(), sections))
    for name, claim in CLAIMS.items():
        if groups := _cells(sections, claim):
            plots.save(page.parent / _image(name), groups, f"speed-up over {claim.rival}")
    for name, section in sections.items():
        if section.counts:
            plots.save_counts(page.parent / "images" / f"{name}.svg", section.counts)


def load(page: Path = PAGE) -> Sections:
    if not page.with_suffix(".json").exists():
        return {}
    stored = json.loads(page.with_suffix(".json").read_text())
    sections = {name: Section(**fields) for name, fields in stored.items()}
    _, *rows = csv.reader(page.with_suffix(".csv").read_text().splitlines())
    for name, group, call, nbytes, rival, ours, theirs, _ in rows:
        figure = Figure(group, call, int(nbytes or 0), rival, float(ours), float(theirs))
        sections[name].figures.append(figure)
    return sections


def _store(sections: Sections, page: Path) -> None:
    stored: dict[str, Any] = {}
    with page.with_suffix(".csv").open("w") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["section", *Figure._fields, "speed_up"])
        for name, section in sections.items():
            stored[name] = {key: it for key, it in vars(section).items() if it and key != "figures"}
            for each in section.figures:
                numbers = (f"{it:.5g}" for it in (*each[-2:], each.ratio))
                writer.writerow([name, *each[:2], each.nbytes or "", each.rival, *numbers])
    text = json.dumps(stored, indent=1, ensure_ascii=False)
    page.with_suffix(".json").write_text(text + "\n")


def render(text: str, sections: Sections) -> str:
    def part(found: re.Match[str]) -> str:
        kind, *names = found[1].split()
        body = PARTS[kind](sections, *names) or "Not measured."
        return f"<!-- {found[1]} -->\n\n{body}\n\n<!-- end -->"

    return re.sub(r"<!-- ([\w -]+) -->\n.*?<!-- end -->", part, text, flags=re.DOTALL)


def _figures(sections: Sections, group: str) -> list[Figure]:
    return lowest(it for each in sections.values() for it in each.figures if it.group == group)


def _cells(sections: Sections, claim: Claim) -> dict[str, list[Figure]]:
    groups = {title: _figures(sections, group) for group, title in claim.groups.items()}
    return {title: cells for title, cells in groups.items() if cells}


def _image(name: str) -> str:
    return f"images/speed-{name}.svg"


def _summary(sections: Sections) -> str:
    rows = []
    for claim in CLAIMS.values():
        anchor = re.sub(r"[^\w -]", "", claim.heading.lower()).replace(" ", "-")
        for index, (title, cells) in enumerate(_cells(sections, claim).items()):
            link = "" if index else f"[{claim.heading}](#{anchor}), against {claim.rival}"
            ratios = [cell.ratio for cell in cells]
            mean, low, high = map(format_ratio, (geometric_mean(ratios), min(ratios), max(ratios)))
            lost = f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)}"
            rows.append([link, title, mean, f"{low} to {high}", lost])
    heading = ["Section", "What is timed", "Geometric mean", "Range", "Cells lost"]
    return table(heading, rows).replace("| --- | ---: |", "| --- | --- |", 1)


def _claim(sections: Sections, name: str) -> str:
    """The plot, and every cell that Roundel loses."""
    claim = CLAIMS[name]
    if not (groups := _cells(sections, claim)):
        return ""
    lost = [f"- **{title}:** {text}." for title, it in groups.items() if (text := _losses(it))]
    return "\n\n".join(
        [
            f"![Each cell's speed-up over {claim.rival}]({_image(name)})",
            *(["Lost cells:", "\n".join(lost)] if lost else ["No cell is lost."]),
        ]
    )


def _losses(cells: Iterable[Figure]) -> str:
    calls = defaultdict(list)
    for cell in cells:
        if cell.ratio < 1:
            size = f" at {exact_size(cell.nbytes)}" if cell.nbytes else ""
            calls[cell.call].append(format_ratio(cell.ratio) + size)
    return "; ".join(f"{call} ({', '.join(ratios)})" for call, ratios in calls.items())


def _table(sections: Sections, group: str) -> str:
    return by_size(cells) if (cells := _figures(sections, group)) else ""


def _text(sections: Sections, *names: str) -> str:
    texts = [sections[name].text for name in names if name in sections]
    return ("\n" if all(text.startswith("- ") for text in texts) else "\n\n").join(texts)


def _setup(sections: Sections) -> str:
    """Each day's command, machine and versions, and what went wrong in it."""
    runs: dict[tuple[str, ...], Sections] = defaultdict(dict)
    for name, section in sections.items():
        day = section.run["start"].partition("T")[0]
        runs[day, section.run["command"], section.run["machine"]][name] = section
    parts = []
    for members in runs.values():
        run = next(iter(members.values())).run
        software = _once(each.software for each in members.values())
        which = _code(list(members)) if len(runs) > 1 else "Every figure"
        parts.append(f"{which}: `{run['command']}`, on {run['machine']}. {', '.join(software)}.")
        if notes := _once(each.notes for each in members.values()):
            parts.append("\n".join(f"- {note}" for note in notes))
    return "\n\n".join(parts)


def _scripts(sections: Sections) -> str:
    rows = [[f"`{name}`", f"`{each.script}`"] for name, each in sections.items() if each.script]
    return table(["Section", "Script and options"], rows, "---") if rows else ""


def _once(lists: Iterable[list[str]]) -> list[str]:
    return list(dict.fromkeys(item for each in lists for item in each))


def _code(names: Sequence[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


PARTS = {
    "summary": _summary,
    "setup": _setup,
    "scripts": _scripts,
    "claim": _claim,
    "table": _table,
    "text": _text,
}
