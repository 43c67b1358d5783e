"""`roundel list` and the tables in docs/algorithms.md. Run this file to write the tables anew."""

from pathlib import Path

import pytest

from roundel import catalog
from roundel.algorithms.collectives import COLLECTIVES
from roundel.cli import list as listing
from roundel.cli import main

PAGE = Path(__file__).parents[2] / "docs" / "algorithms.md"
MARK = "writes everything below this line. -->\n"


def line(cells):
    return f"| {' | '.join(cells)} |"


def tables(title, inter):
    setting = listing.example_setting(inter=inter)
    yield from ["", f"## {title}", "", listing.legend(setting)]
    for collective in COLLECTIVES:
        algorithms = catalog(collective, inter=inter)
        if collective.endswith("v"):
            names = ", ".join(f"`{name}`" for name in algorithms)
            yield from ["", f"`{collective}` has {names}."]
        elif algorithms:
            yield from ["", f"### {collective}", ""]
            yield line(column.capitalize() for column in listing.COLUMNS)
            yield "|---|---|--:|--:|--:|---|"
            for algorithm in algorithms.values():
                name, *cells = listing.row(algorithm, setting)
                yield line([f"`{name}`", *cells])


def current_page():
    prose = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    lines = [*tables("Inside one group", False), *tables("Between two groups", True)]
    return prose + MARK + "\n".join(lines) + "\n"


def test_the_docs_tables_are_current():
    assert PAGE.read_text(encoding="utf-8") == current_page(), f"run python {__file__}"


def listed(capsys, *words):
    assert main(["list", *words]) == 0
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize("inter", [False, True])
def test_every_algorithm_is_listed(capsys, inter):
    firsts = [line.split()[0] for line in listed(capsys, *["--inter"] * inter) if line]
    names = [name for collective in COLLECTIVES for name in catalog(collective, inter=inter)]
    assert [word for word in firsts if word in names] == names


def test_one_collective_has_conditions_costs_and_sources(capsys):
    text = "\n".join(listed(capsys, "allgather", "-n", "6"))
    assert "\nring 5 5 5 n\n" in text
    assert "\nring: Pass each block" in text
    assert "\nrecursive_doubling power of two - - -\n" in text
    assert "Träff (2024)" in text
    assert "Costs are for 6 ranks" in text


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["allgahter"], "there is no collective 'allgahter'"),
        (["scan", "--inter"], "scan is not defined between two groups"),
        (["--inter", "-n", "1"], "two groups need 2 or more ranks"),
    ],
)
def test_a_bad_request_names_its_cause(capsys, words, cause):
    assert main(["list", *words]) == 2
    assert cause in capsys.readouterr().err


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
