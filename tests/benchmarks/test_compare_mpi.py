"""How compare_mpi.py judges its measurements, and one short run of all of it."""

import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest

from roundel.measure.cell import Cell


def measured(row, mpi, collective, nbytes, ours, theirs):
    times = {"roundel": {"seconds": ours * 1e-6}, "mpi": {"seconds": theirs * 1e-6}}
    return {"row": row, "mpi": mpi, "times": times} | asdict(Cell(collective, nbytes))


RUNS = [
    measured("grid", "A 1", "alltoall", 8, 1, 4),
    measured("grid", "B 2", "alltoall", 8, 0.5, 9),
    measured("grid", "A 1", "allreduce", 8, 0.5, 1.5),
    measured("grid", "B 2", "allreduce", 8, 1, 2),
    measured("grid", "A 1", "alltoall", 2**24, 1000, 1100),
]


def test_a_line_is_judged_by_its_worst_cell_in_that_cell_s_worst_run(load):
    small, large, mean = load("scoreboard").lines(RUNS)
    assert small[1:] == ("3x", "2.00x to 4.00x; 1 of 2 short, most of all allreduce 8 B", False)
    assert large == ("2 ranks, 16 MiB", "1x", "1.10x to 1.10x", True)
    assert mean[1:] == ("2x", f"{(4 * 2 * 1.1) ** (1 / 3):.2f}x", True)


def test_a_size_off_the_grid_has_the_next_larger_size_s_target(load):
    runs = [measured("between", "A 1", "alltoall", nbytes, 1, 2) for nbytes in (64, 1028, 2**22)]
    assert [load("scoreboard").target_of(run) for run in runs] == [3, 1.5, 1]


def test_the_report_shows_every_mpi_and_marks_what_is_lost(load):
    header = {"machine": "M", "roundel": "1", "notes": ["N"]}
    lost = measured("grid", "B 2", "allgather", 8, 2, 1)
    text = load("verdicts").markdown(header | {"runs": [*RUNS, lost]})
    assert "| Cell | Roundel | A 1 | B 2 | Speed-up | Against |" in text
    assert "| alltoall 8 B | 1 µs | 4 µs | 9 µs | 4.00x | A |" in text
    assert "| allreduce 8 B | 1 µs | 1.5 µs | 2 µs | 2.00x | B |" in text
    assert "| allgather 8 B | 2 µs | - | 1 µs | **0.50x** | B |" in text
    assert "| alltoall 16 MiB | 1 ms | 1.1 ms | - |" in text
    assert "Note: N" in text


def test_every_row_is_planned_and_reported(load):
    names = set(load("compare_mpi").ROW_NAMES)
    assert set(load("plan").ROWS) == names
    assert set(load("scoreboard").JUDGES) == names


@pytest.mark.thorough
@pytest.mark.timeout(300)
def test_every_row_runs(load, benchmarks, tmp_path):
    """This environment stands for the MPI's own, so that the test installs nothing."""
    for package in ("mpi4py", "matplotlib", "ml_dtypes"):
        pytest.importorskip(package)
    if not Path(sys.prefix, "bin", "mpichversion").exists():
        pytest.skip("needs the mpich wheel in this environment")
    os.symlink(sys.prefix, tmp_path / "mpich")
    options = "--prepared --mpis mpich --collectives alltoall allreduce --seconds 0"
    script = [sys.executable, benchmarks / "compare_mpi.py"]
    subprocess.run(
        [*script, *options.split(), "--envs", tmp_path, "--out", tmp_path], check=True, timeout=280
    )
    results = json.loads((tmp_path / "results.json").read_text())
    assert {run["row"] for run in results["runs"]} == set(load("plan").ROWS)
    assert "| Geometric mean of that grid | 2x |" in (tmp_path / "results.md").read_text()
    assert "MPICH" in (tmp_path / "results.svg").read_text()
