"""The programs in conformance/ run under the stand-in, and find the same as on a real MPI."""

import json
import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from jobs import ROUNDEL_RUN

PROGRAMS = Path(__file__).with_name("conformance")
SEARCHED = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
MPIEXEC = shutil.which("mpiexec", path=SEARCHED)


def reports(jobs, name, size, *launcher):
    folder = jobs.folder / name
    folder.mkdir()
    done = jobs.run(*launcher, PROGRAMS, folder)
    assert done.returncode == 0, done.stderr
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(size)]


def test_programs_pass_their_own_checks_with_no_mpi(jobs):
    found = reports(jobs, "ours", 4, *ROUNDEL_RUN, "-n", 4, "--mpi4py")
    assert [report["vendor"] for report in found] == ["Roundel"] * 4
    assert all(found[0]["programs"].values())


@pytest.mark.skipif(not (MPIEXEC and find_spec("mpi4py")), reason="needs mpi4py and mpiexec")
@pytest.mark.parametrize("size", [1, 2, 3, pytest.param(5, marks=pytest.mark.slow)])
def test_programs_find_the_same_on_mpich(jobs, size):
    if "HYDRA" not in jobs.run(MPIEXEC, "--version").stdout:
        pytest.skip("needs MPICH, whose choices the stand-in follows where MPI leaves one")
    real = reports(jobs, "real", size, MPIEXEC, "-n", size, sys.executable)
    ours = reports(jobs, "ours", size, *ROUNDEL_RUN, "-n", size, "--mpi4py")
    assert real[0]["vendor"] != ours[0]["vendor"]
    for rank in range(size):
        for name, expected in real[rank]["programs"].items():
            assert ours[rank]["programs"][name] == expected, f"{name} on rank {rank}"
