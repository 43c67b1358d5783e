import os
import shlex
import shutil
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest
from ranks import Pools

MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
OPEN_MPI_SETTINGS = (
    "OMPI_ALLOW_RUN_AS_ROOT=1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
    "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
)
PRELUDE = """
import numpy as np
def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\\n").encode())
"""


@pytest.fixture(scope="session", autouse=True)
def needs_mpi():
    if MPIEXEC is None or find_spec("mpi4py") is None:
        pytest.skip("needs mpiexec and mpi4py")


def launcher(route):
    return "env", *OPEN_MPI_SETTINGS, f"ROUNDEL_ROUTE={route}", MPIEXEC


@pytest.fixture(scope="module")
def routed():
    """As the fixture `ranks`, but everything travels over MPI."""
    pools = Pools(f"{shlex.join(launcher('mpi'))} -n {{n}}")
    yield pools.run
    pools.close()


@pytest.fixture
def mpiexec(jobs):
    """Runs a program to its end. `say(...)` writes one whole line."""

    def run(n, source, *args, route="mpi", **env):
        script = jobs.script(PRELUDE + textwrap.dedent(source))
        return jobs.run(*launcher(route), "-n", n, sys.executable, script, *args, env=env)

    return run
