"""How results get into docs/performance.md."""

import re
from dataclasses import asdict

import pytest

from roundel.measure.cell import Cell

HEADER = {"version": 1, "machine": "M", "roundel": "1", "python": "3", "packages": [], "notes": []}


def run(row, ours, theirs, **fields):
    times = {"roundel": {"seconds": ours * 1e-6}, "mpi": {"seconds": theirs * 1e-6}}
    return {"row": row, "mpi": "A 1", "ranks": 2, "times": times} | fields


@pytest.fixture
def publish(load, tmp_path):
    """Publishes runs into a page with empty sections, and gives its text."""
    page = tmp_path / "performance.md"
    names = ["summary", *load("pages").TITLES]
    page.write_text("".join(f"On {name}.\n<!-- {name} -->\n<!-- end -->\n" for name in names))

    def publish(*runs):
        load("publish").publish(HEADER | {"runs": list(runs)}, page)
        return page.read_text()

    return publish


def test_other_sections_stay_and_count_in_the_summary(publish):
    publish(run("own", 1, 1, call="old", nbytes=8), run("making", 500, 1, call="Dup", nbytes=None))
    text = publish(
        run("own", 1, 8, call="bcast", nbytes=8),
        run("own", 2, 1, call="bcast", nbytes=1024),
        run("own", 1, 2, call="barrier", nbytes=None),
    )
    assert "| old |" not in text
    assert "On making.\n" in text
    assert "| bcast | 8.00x (1.00/8.00) | **0.50x** (2.00/1.00) |" in text
    assert "| Roundel's own interface | 2.00x | 0.50x | 8.00x | 1 of 3 |" in text
    assert "| **All of the above** | 0.35x | 0.0020x | 8.00x | 2 of 4 |" in text
    assert "| Roundel's own interface | bcast | 0.50x at 1 KiB |" in text
    assert "| Making communicators and datatypes | Dup | 0.0020x |" in text


def test_results_of_the_first_release_are_readable(load, publish):
    runs = [
        run("stand-in", 1, 3, **asdict(Cell("allreduce", 2**24))),
        run("apps", 2, 3, program="2-D FFT of 64 x 64"),
    ]
    for text in publish(*runs), load("pages").markdown(HEADER | {"runs": runs}):
        assert "| Call | 16 MiB |" in text
        assert "| allreduce | 3.00x (1.00/3.00) |" in text
        assert "| 2-D FFT of 64 x 64 | 2 µs | 3 µs | 1.50x | A |" in text


def test_the_summary_in_the_docs_is_that_of_its_tables(load):
    text = load("publish").PAGE.read_text()
    shown = re.search(r"<!-- summary -->(.*?)<!-- end -->", text, re.DOTALL)[1]
    assert shown.strip() == load("publish").summary(text)
