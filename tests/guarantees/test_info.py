import importlib.util
import platform
import re
import sys

import numpy as np
import pytest

import roundel


def info(jobs, *variables):
    done = jobs.run("env", *variables, sys.executable, "-m", "roundel", "info")
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_info_has_what_a_bug_report_needs(jobs):
    text = info(jobs, "WORLD_SIZE=1", "ROUNDEL_TIMEOUT=77", "SOME_TOKEN=hidden")
    versions = roundel.__version__, np.__version__, platform.python_version(), platform.release()
    paths = "memfd", "1,024 ranks", "shared arrays", "Long messages"
    settings = "WORLD_SIZE=1", "ROUNDEL_TIMEOUT=77", "NOFILE=", "overcommit_memory=", "sockets="
    for words in (*versions, sys.executable, *paths, *settings):
        assert words in text
    assert "hidden" not in text
    assert re.search(r"overcommit_memory=\w+, shmem_enabled=\w+\nVariables", text)


@pytest.mark.skipif(not importlib.util.find_spec("mpi4py"), reason="needs mpi4py")
def test_info_names_the_mpi_or_says_why_there_is_none(jobs):
    assert re.search(r"Between machines +(MPI \(.*\d\.\d|no MPI, since)", info(jobs))
    assert "can't load one" in info(jobs, "MPI4PY_LIBMPI=/nowhere/libmpi.so")


def test_a_limit_on_file_sizes_is_named(jobs):
    done = jobs.run("sh", "-c", 'ulimit -f 1000; exec "$0" -m roundel info', sys.executable)
    assert done.returncode and "more than `ulimit -f` allows" in done.stderr
    assert "FSIZE=512000" in done.stdout
