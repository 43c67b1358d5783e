import sys
from pathlib import Path

import pytest

SOAK = Path(__file__).resolve().parents[2] / "scripts/soak.py"


@pytest.mark.slow
def test_a_short_soak(jobs):
    done = jobs.run(sys.executable, SOAK, "--seconds", 20)
    assert done.returncode == 0, done.stderr
    assert "No fault" in done.stdout
