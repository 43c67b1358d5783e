"""`roundel bench`, as a user runs it."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from roundel.cli import bench, main
from roundel.host import memory
from roundel.measure.cell import Cell

BENCH = [sys.executable, "-m", "roundel", "bench", "--time", "0"]
MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and find_spec("mpi4py")), reason="needs mpiexec and mpi4py"
)
GATHER = """
import roundel

@roundel.algorithm("allgather")
def mine(s):
    for peer in range(s.size):
        if peer == s.rank:
            s.copy(s.input[0], s.output[peer])
        else:
            s.send(s.input[0], peer)
            s.recv(s.output[peer], peer)
"""


def output_of(*words):
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    done = subprocess.run(
        [str(word) for word in words],
        capture_output=True,
        text=True,
        timeout=90,
        env=os.environ | as_root,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_it_starts_ranks_prints_a_table_and_saves_json(tmp_path):
    text = output_of(*BENCH, "-n", "3", "--sizes", "8,32772", "--json", tmp_path / "a.json")
    results = json.loads((tmp_path / "a.json").read_text())
    assert (results["version"], results["ranks"], results["mpi"]) == (1, 3, None)
    names = ["alltoall", "alltoallv", "allgather", "reduce_scatter", "allreduce"]
    cells = results["cells"]
    assert [(cell["collective"], cell["nbytes"]) for cell in cells] == [
        (name, nbytes) for name in names for nbytes in (8, 32772)
    ]
    for cell in cells:
        (times,) = cell["times"].values()
        assert times["seconds"] == statistics.median(times["batches"])
        assert (times["seconds_with_rewrite"] > times["seconds"]) == (cell["nbytes"] > 8)
    assert (cells[0]["chosen"], cells[-1]["chosen"]) == ("linear", "direct_scatter")
    host, job = results["host"], results["job"]
    assert 1 <= host["topology"]["sockets"] <= host["topology"]["cores"] <= os.cpu_count()
    assert (job["ranks_per_core"], job["places"]) == (3 / job["usable_cores"], [])
    assert job["limits"]["eager"] == 65536
    caption, _, *rows = text.splitlines()
    assert caption == "Time per call: 3 ranks, float32, blocking"
    assert [row.split()[0] for row in rows] == [cell["collective"] for cell in cells]
    assert "32,772 B" in rows[1]


def test_default_sizes_that_cannot_fit_are_left_out(monkeypatch, capsys):
    monkeypatch.setattr(memory, "available_bytes", lambda: 2**38)
    cells = [Cell(name, nbytes) for name in ("alltoall", "allreduce") for nbytes in (2**15, 2**24)]
    assert bench._that_fit(cells, 256, hosts=1) == [cells[0], *cells[2:]]
    assert "Leaving out alltoall of 16 MiB" in capsys.readouterr().err


@pytest.mark.slow
def test_it_plots_a_user_s_algorithm_beside_the_catalogue_s(tmp_path):
    pytest.importorskip("matplotlib")
    file = tmp_path / "$[b]$.py"
    file.write_text(GATHER)
    algorithms = ["--algorithm", "ring", "--algorithm", f"{file}:mine"]
    text = output_of(*BENCH, "allgather", *algorithms, "--sizes", "8", "--plot", tmp_path / "a.svg")
    assert f"allgather {file}:mine" in text
    picture = (tmp_path / "a.svg").read_text()
    assert "Roundel ring" in picture
    assert f"Roundel {file}:mine" in picture


@needs_mpi
@pytest.mark.parametrize(
    "options",
    [
        "alltoallv allreduce --sizes 8,32k --vary",
        pytest.param("--sizes 1k,64k --mode nonblocking --shared", marks=pytest.mark.slow),
        pytest.param(
            "reduce scan gather scatter bcast barrier --sizes 8,64k --dtype int64",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_under_mpiexec_it_compares_with_mpi4py(tmp_path, options):
    text = output_of(MPIEXEC, "-n", "2", *BENCH, *options.split(), "--json", tmp_path / "a.json")
    results = json.loads((tmp_path / "a.json").read_text())
    assert text.count(f"mpi4py on {results['mpi']}") == 1
    rows = text.splitlines()[2:]
    for cell, row in zip(results["cells"], rows, strict=True):
        ours, theirs = cell["times"]["roundel"], cell["times"]["mpi"]
        assert len(ours["batches"]) == len(theirs["batches"])
        assert f"{theirs['seconds'] / ours['seconds']:.2f}x" in row


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("alltoal", "cannot time 'alltoal'; try alltoall, "),
        ("--sizes 6", "6 B is not a whole number of float32 elements"),
        ("--vary --mode persistent", "a persistent request has fixed lengths"),
        ("barrier --vary", "barrier moves no data"),
        ("--algorithm bruck", "name the algorithm's collective"),
        ("alltoall --algorithm ring", "no alltoall algorithm 'ring'"),
        ("--plot a.txt", "end its name in .svg, .png or .pdf"),
        ("--json nowhere/a.json", "there is no folder nowhere"),
        ("--json .", "it is a folder"),
        pytest.param(
            "--json a.svg --plot a.svg",
            "both name a.svg",
            marks=pytest.mark.skipif(not find_spec("matplotlib"), reason="needs Matplotlib"),
        ),
    ],
)
def test_bad_options_are_refused_before_any_measuring(capsys, options, complaint):
    assert main(["bench", *options.split()]) == 2
    printed = capsys.readouterr()
    assert complaint in printed.err
    assert not printed.out


def test_ranks_import_nothing_heavy():
    program = (
        "import sys, roundel.cli.bench; print(sorted({'rich', 'matplotlib'} & set(sys.modules)))"
    )
    assert output_of(sys.executable, "-c", program) == "[]\n"
