"""`roundel simulate` and `roundel show`, and how they find a user's algorithm."""

import re
import sys
from pathlib import Path

import pytest

from roundel import Machine, catalog, simulate
from roundel.cli import main
from roundel.measure.units import format_seconds
from roundel.selection.tuning import Tuning

PLAIN = "--latency 1us --bandwidth 1GB/s"
MINE = """
import roundel
from roundel.algorithms.allgather import bruck

@roundel.algorithm("allgather")
def ring(s):
    bruck(s)

if __name__ == "__main__":
    raise SystemExit("only a script runs this")
"""


@pytest.fixture
def roundel(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROUNDEL_TUNING", "off")
    Path("mine.py").write_text(MINE)

    def run(line, status=0):
        assert main(line.split()) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return run


def rows(text):
    cells = [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]
    return {row[0]: row[1:] for row in cells if len(row) > 4}


def test_the_table_ranks_by_time_and_names_the_crossover(roundel):
    out = roundel(f"simulate alltoall pairwise bruck -n 16 --sizes 1MB,0 {PLAIN}")
    assert list(rows(out)) == ["algorithm", "bruck", "pairwise"]
    assert rows(out)["pairwise"] == ["15 µs", "* 15 ms", "15", "240", "229 MiB", "0 B"]
    assert rows(out)["bruck"][:3] == ["* 4 µs", "32 ms", "4"]
    assert "Fastest: bruck from 0 B, pairwise from 977 KiB" in out


def test_ranks_that_workers_write_give_the_librarys_prediction(jobs):
    line = f"simulate bcast binomial -n 200 --sizes 1k --ranks-per-host 8 {PLAIN}"
    done = jobs.run(sys.executable, "-m", "roundel", *line.split())
    found = simulate(catalog("bcast")["binomial"], 200, 1024, Machine(1e-6, 1e9, ranks_per_host=8))
    expected = [f"* {format_seconds(found.seconds)}", str(found.rounds), "199"]
    assert rows(done.stdout)["binomial"][:3] == expected, done.stderr


def test_an_authors_error_in_a_worker_is_shown_with_its_line(jobs):
    script = jobs.script("""
        @roundel.algorithm("barrier")
        def odd(s):
            assert s.rank != 100, "not this one"
    """)
    line = f"simulate barrier {script} -n 200 --ranks-per-host 8"
    done = jobs.run(sys.executable, "-m", "roundel", *line.split())
    assert done.returncode and "Traceback" not in done.stderr
    assert "rank 100 raises AssertionError: not this one" in done.stderr
    assert "app.py" in done.stderr and jobs.leftovers() == []


def test_every_algorithm_is_ranked_or_explained(roundel):
    out = roundel("simulate allgather -n 7 --ranks-per-host 4")
    assert all(name in rows(out) or f"{name} needs" in out for name in catalog("allgather"))
    assert "two_level" not in roundel("simulate allgather -n 7")


def test_a_users_algorithm_keeps_apart_from_a_namesake(roundel):
    found = rows(roundel(f"simulate allgather mine.py:ring all -n 8 --sizes 0 {PLAIN}"))
    assert (found["mine.py:ring"][0], found["ring"][0]) == ("3 µs", "7 µs")


def test_the_tuned_machine_is_the_default_and_options_change_it(roundel, monkeypatch):
    Path("t.json").write_text(Tuning(Machine(5e-6, 1e9, call_overhead=1e-4)).text())
    monkeypatch.setenv("ROUNDEL_TUNING", "t.json")
    for options, time in ("", 110), ("--latency 1us", 102), (PLAIN, 2):
        found = rows(roundel(f"simulate barrier dissemination -n 4 {options}"))
        assert found["dissemination"][0] == f"* {time} µs"


@pytest.mark.parametrize(
    ("options", "axis"), [("-n 4,6", "block size"), ("-n 2-5 --sizes 8", "ranks")]
)
@pytest.mark.slow
def test_plot(roundel, options, axis):
    pytest.importorskip("matplotlib")
    roundel(f"simulate allgather ring recursive_doubling {options} --plot p.svg")
    picture = Path("p.svg").read_text()
    assert ">recursive_doubling<" in picture and f">{axis} (a dot" in picture


def test_goal(roundel):
    roundel("simulate allgather mine.py -n 4 --sizes 4k --goal out.goal")
    text = Path("out.goal").read_text()
    assert text.startswith("num_ranks 4\n") and text.count("send 8192b") == 4


def test_show_prints_rounds_or_draws(roundel):
    out = roundel("show bcast binomial -n 4 --root 1")
    assert out.startswith("bcast binomial on 4 ranks with root 1: 2 rounds, 3 messages\n")
    assert re.search(r"round 2\n  \d -> \d  output\[0\] into output\[0\]  \(data of 1\)\n$", out)
    roundel("show allgather mine.py:ring -n 4 -o mine.svg")
    assert Path("mine.svg").read_text().count('class="message"') == 8


def test_the_picture_in_the_docs_is_current(roundel):
    roundel("show alltoall bruck -n 8 -o bruck.svg")
    stored = Path(__file__).parents[2] / "docs/images/bruck.svg"
    assert Path("bruck.svg").read_bytes() == stored.read_bytes()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("simulate gossip", "no collective 'gossip'"),
        ("simulate alltoall brook", "no alltoall algorithm 'brook'; try linear"),
        ("simulate alltoall pairwise -n 100000", "too large to simulate"),
        ("simulate allgather recursive_doubling -n 6", "power of two"),
        ("simulate alltoall --goal out.goal", "one algorithm, rank count and size"),
        ("simulate alltoall --plot out.gif", "end its name in"),
        ("simulate alltoall --plot gone/out.svg", "no folder gone"),
        ("simulate allgather ring --sizes 8 --goal mine.py", "named like a Python script"),
        ("simulate alltoall --local-latency 1us", "--ranks-per-host"),
        ("show alltoall bruck -n 500", "too many to show"),
        ("show alltoall bruck -o out.png", "must end in .svg"),
        ("show bcast binomial --root 8", "no root 8"),
        ("show alltoall mine.py", 'no function marked @roundel.algorithm("alltoall")'),
        ("show allgather mine.py:rung", "mine.py has no allgather algorithm 'rung'; try ring"),
        ("show allgather gone.py:ring", "no file gone.py"),
        ("show allgather broken.py", "broken.py, line 2: ZeroDivisionError"),
    ],
)
def test_mistakes_are_named_and_write_nothing(roundel, line, words):
    Path("broken.py").write_text("\n1 / 0\n")
    assert words in roundel(line, status=2)
    assert not list(Path().glob("out.*"))


@pytest.mark.parametrize("command", ["show", "simulate"])
@pytest.mark.parametrize("step", ["s.output[s.rank + 1]", "s.send(s.input[0], s.rank + 1)"])
def test_an_exception_in_an_algorithm_names_its_line(roundel, command, step):
    Path("off.py").write_text(MINE.replace("bruck(s)", step))
    out = roundel(f"{command} allgather off.py:ring -n 4", status=1)
    assert "wrong at 4 ranks: rank 3 raises" in out and f"off.py:7: {step}" in out


def test_names_may_follow_options(roundel):
    assert roundel("simulate alltoall bruck -n 4 linear") == roundel(
        "simulate alltoall bruck linear -n 4"
    )


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_plot_where_nothing_takes_time(roundel):
    assert "wrote one.svg" in roundel(f"simulate bcast -n 1 --sizes 8,1k --plot one.svg {PLAIN}")


@pytest.mark.parametrize("ranks", [2, 20])
def test_a_reader_that_has_gone_is_no_error(jobs, ranks):
    process = jobs.start(sys.executable, "-m", "roundel", "show", "alltoall", "linear", "-n", ranks)
    process.stdout.close()
    assert (process.wait(60), process.stderr.read()) == (141, b"")
