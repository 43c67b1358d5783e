import os
import runpy
import shlex
import shutil
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
from ranks import Pools

MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
OPEN_MPI_SETTINGS = (
    "OMPI_ALLOW_RUN_AS_ROOT=1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
    "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
    "OMPI_MCA_osc=^ucx",  # which would say on stderr that it has no device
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


@pytest.fixture
def launch():
    """`launch(route)` gives the start of an mpiexec command."""
    return launcher


@pytest.fixture(scope="session")
def two_hosts_script():
    """benchmarks/two_hosts.py, if two hosts can be made here."""
    benchmarks = Path(__file__).parents[2] / "benchmarks"
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(benchmarks)
        found = runpy.run_path(str(benchmarks / "two_hosts.py"))
    if reason := sys.modules["on_two_hosts"].obstacle():
        pytest.skip(reason)
    return SimpleNamespace(**found)


@pytest.fixture(scope="module")
def hosts(two_hosts_script):
    with two_hosts_script.two_hosts() as hosts:
        yield hosts


@pytest.fixture(scope="module", params=["memory", pytest.param("tcp", marks=pytest.mark.slow)])
def routed(request):
    """As the fixture `ranks`, but everything travels over MPI, which uses either of two ways."""
    words = *launcher("mpi"), "-n", "{n}"
    if request.param == "tcp":
        words = "env", "ROUNDEL_ROUTE=mpi", *request.getfixturevalue("hosts").launcher("{n}")
    pools = Pools(shlex.join(words))
    yield pools.run
    pools.close()


@pytest.fixture
def mpiexec(jobs):
    """Runs a program to its end. `say(...)` writes one whole line."""

    def run(n, source, *args, route="mpi", within=(), **env):
        script = jobs.script(PRELUDE + textwrap.dedent(source))
        command = *within, *launcher(route), "-n", n, sys.executable, script
        return jobs.run(*command, *args, env=env)

    return run
