import importlib
from pathlib import Path

import pytest


@pytest.fixture
def benchmarks():
    return Path(__file__).resolve().parents[2] / "benchmarks"


@pytest.fixture
def load(monkeypatch, benchmarks):
    """Imports a module of benchmarks/."""
    monkeypatch.syspath_prepend(benchmarks)
    return importlib.import_module
