"""Libraries that stand between a program and MPI, or the kernel."""

import shutil
import subprocess

import pytest
from jobs import ROUNDEL_RUN, sorted_lines

# Handles are passed as whole registers, whichever MPI it is.
SPY = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int sends, tracers_named;
void *next_isend;

int MPI_Isend(void *a, int b, long c, int d, int e, long f, void *g)
{
    sends++;
    return ((int (*)(void *, int, long, int, int, long, void *))next_isend)(a, b, c, d, e, f, g);
}

int spied_prctl(int option, long a, long b, long c, long d) __asm__("prctl");
int spied_prctl(int option, long a, long b, long c, long d)
{
    tracers_named += option == PR_SET_PTRACER && a != (long)PR_SET_PTRACER_ANY;
    return syscall(SYS_prctl, option, a, b, c, d);
}
"""
COUNT = """
        import ctypes
        spy = ctypes.CDLL(None)
        def count(name):
            return ctypes.c_int.in_dll(spy, name).value
"""


@pytest.fixture(scope="module")
def spy(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    path = tmp_path_factory.mktemp("spy") / "spy.so"
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", path]
    subprocess.run(command, input=SPY.encode(), check=True, timeout=60)
    return {"LD_PRELOAD": str(path)}


def test_a_preloaded_profiler_sees_the_routes_calls_and_mpis_tracer_is_kept(mpiexec, spy):
    source = f"""{COUNT}
        from mpi4py import MPI
        real = ctypes.cast(ctypes.CDLL(MPI.__file__).PMPI_Isend, ctypes.c_void_p)
        ctypes.c_void_p.in_dll(spy, "next_isend").value = real.value
        by_mpi = count("tracers_named")
        comm = roundel.world()
        before = count("sends")
        say(comm.allreduce(1), count("sends") > before, count("tracers_named") - by_mpi)
    """
    assert sorted_lines(mpiexec(2, source, **spy)) == ["2 True 0"] * 2


def test_without_mpi_a_rank_admits_its_peers(jobs, spy):
    script = jobs.script(f"{COUNT}        roundel.world()\n        print(count('tracers_named'))")
    assert sorted_lines(jobs.run(*ROUNDEL_RUN, "-n", 2, script, env=spy)) == ["1"] * 2
