"""How results get into docs/performance.md."""

import re
import shutil
import sys

import pytest

pytest.importorskip("matplotlib")
PARTS = ["summary", "setup", "claim calls", "table grid", "claim teams", "text history memory"]


def run(row, ours, theirs, mpi="A 1", **fields):
    times = {"roundel": {"seconds": ours * 1e-6}, "mpi": {"seconds": theirs * 1e-6}}
    return {"row": row, "mpi": mpi, "times": times} | fields


@pytest.fixture
def page(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text("".join(f"On {part}.\n<!-- {part} -->\n<!-- end -->\n" for part in PARTS))
    return page


@pytest.fixture
def publish(load, page):
    """Publishes one run's sections, each given as its measurements, and gives the page's text."""

    def publish(machine, **sections):
        stamp = {"start": "", "command": "C", "machine": machine}
        module, figures = load("publish"), load("verdicts").figures
        found = {
            name: module.Section(stamp, figures(runs), software=["S 1"])
            for name, runs in sections.items()
        }
        module.publish(found, page)
        return page.read_text()

    return publish


def test_other_sections_stay_and_a_cell_counts_with_its_best_rival(publish, page):
    old = [run("own", 1, 1, call="old", nbytes=8)]
    text = publish("M1", own=old, grid=[run("grid", 500, 1, call="allreduce", nbytes=8)])
    assert "Every figure: `C`, on M1. S 1." in text
    new = [
        run("own", 1, 8, call="bcast", nbytes=8),
        run("own", 1, 3, call="bcast", nbytes=1024),
        run("own", 2, 1, "B 2", call="bcast", nbytes=1024),
        run("own", 1, 2, call="barrier", nbytes=None),
    ]
    text = publish("M2", own=new)
    assert "On claim calls.\n" in text
    assert "`own`: `C`, on M2. S 1." in text and "`grid`: `C`, on M1. S 1." in text
    assert "| Other calls | 2.00x | 0.50x to 8.00x | 1 of 3 |" in text
    assert "| Five collectives | 0.0020x | 0.0020x to 0.0020x | 1 of 1 |" in text
    assert "- **Other calls:** bcast (0.50x at 1 KiB)." in text
    assert "| allreduce | **0.0020x** (500 µs) |" in text
    assert "<!-- claim teams -->\n\nNot measured." in text
    assert "Other calls" in (page.parent / "images" / "speed-calls.svg").read_text()
    cells = page.with_suffix(".csv").read_text()
    assert "own,own,bcast,1024,A 1,1e-06,3e-06,3\n" in cells and "old" not in cells


def test_a_loss_never_reads_as_a_tie(load):
    assert [load("figures").marked(ratio) for ratio in (0.999, 1)] == ["**0.99x**", "1.00x"]


def test_a_row_of_facts_gives_no_cells(load):
    assert load("verdicts").figures([run("overlap", 1, 2, nbytes=8), {"row": "memory"}]) == []


def test_the_page_is_that_of_its_stored_figures_and_shows_them_all(load):
    module = load("publish")
    text, sections = module.PAGE.read_text(), module.load()
    assert module.render(text, sections) == text
    assert "Not measured." not in text
    assert set(sections) == {*load("plan").ROWS, *load("performance").scripts(0, 8)}
    claims = load("claims").CLAIMS
    assert re.findall(r"<!-- claim (.*) -->", text) == list(claims)
    groups = {figure.group for section in sections.values() for figure in section.figures}
    assert groups == {group for claim in claims.values() for group in claim.groups}


@pytest.mark.slow
@pytest.mark.thorough
def test_a_section_that_cannot_run_says_why_and_keeps_its_figures(load, benchmarks, jobs, tmp_path):
    module = load("publish")
    for suffix in (".md", ".csv", ".json"):
        shutil.copy(module.PAGE.with_suffix(suffix), tmp_path)
    page = tmp_path / module.PAGE.name
    options = "grid scaling --most-ranks 8 --prepared --envs", tmp_path / "none", "--page", page
    done = jobs.run(
        sys.executable, benchmarks / "performance.py", *options[0].split(), *options[1:]
    )
    assert done.returncode == 1
    assert f"grid keeps its old figures: {tmp_path / 'none' / 'openmpi'} has no" in done.stdout
    before, after = module.load(), module.load(page)
    assert [name for name in before if before[name] != after[name]] == ["scaling"]
    assert list(after["scaling"].counts["messages sent"]["bcast, 8 B"]) == ["8"]
    assert "| bcast, 8 B | 8 |" in page.read_text() and "| 512 | `knomial`" not in page.read_text()
