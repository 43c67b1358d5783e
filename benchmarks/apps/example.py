"""Take a function from examples/, so that the benchmark times what the example shows."""

import runpy
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def names_of(file):
    return runpy.run_path(str(EXAMPLES / file))
