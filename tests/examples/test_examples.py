"""Each example runs as its docstring says, and passes its own check."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
PRINTS = {
    "fft2d.py": r"FFT of 102\d x 102\d on {ranks} ranks in \d+ ms: as NumPy's\n",
    "fft3d.py": r"FFT of \(70, 64, 61\) on a grid of \(\d, \d\) in \d+ ms: as NumPy's\n",
    "heat.py": r"500 steps on a grid of \(\d, \d\) in \d+ ms: as in theory\n",
    "task_farm.py": r"{others} workers found the 348,513 primes below 5,000,000\n",
    "sample_sort.py": r"Sorted [\d,]+ keys on {ranks} ranks in \d+ ms: as NumPy\nEach rank .*\n",
    "matrix_chain.py": r"\d+ products of {ranks}00 matrices each on {ranks} ranks: as NumPy's.*\n",
    "survivors.py": r"Killing .*\nWithout rank {others}, .* {others} found pi = 3.14159265359\n",
}


def run(name, ranks):
    path = EXAMPLES / name
    flags = re.search(r"roundel run -n 4 (.*)examples/" + name, path.read_text())[1].split()
    command = [sys.executable, "-m", "roundel", "run", "-n", str(ranks), *flags, str(path)]
    return subprocess.run(command, capture_output=True, text=True, timeout=90)


def test_none_is_left_out():
    elsewhere = {"torch_training.py"}  # with the tests that need PyTorch
    assert {path.name for path in EXAMPLES.glob("*.py")} == set(PRINTS) | elsewhere


@pytest.mark.parametrize("name", PRINTS)
@pytest.mark.parametrize(
    "ranks", [4, *(pytest.param(n, marks=pytest.mark.thorough) for n in (1, 3))]
)
def test_example(name, ranks):
    done = run(name, ranks)
    if name in ("survivors.py", "task_farm.py") and ranks == 1:
        assert done.returncode == 1
        assert "needs two or more" in done.stderr
        return
    assert re.fullmatch(PRINTS[name].format(ranks=ranks, others=ranks - 1), done.stdout), (
        done.stderr
    )
    assert done.returncode == (128 + signal.SIGKILL if name == "survivors.py" else 0)
