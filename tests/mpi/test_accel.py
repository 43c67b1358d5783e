"""`roundel.accel`: Roundel's collectives over the real mpi4py."""

import json
import re
import sys
import textwrap
from pathlib import Path

import pytest
from jobs import ROUNDEL_RUN, read_until, sorted_lines

HERE = Path(__file__).parent
ACCEL = sys.executable, "-m", "roundel.accel"
CHECKS = ["15 checks"]


@pytest.fixture
def start(jobs, launch):
    def start(n, source, *flags, **env):
        script = jobs.script(textwrap.dedent(source))
        return jobs.start(*launch("auto"), "-n", n, *ACCEL, *flags, script, env=env)

    return start


def rows(report):
    """The calls and the reason, by who had them and by name."""
    served, left = report.partition("served by Roundel:")[2].split("left to MPI:")
    row = re.compile(r"^  (\w+) +([\d,]+) +[\d.]+ s *(.*)$", re.MULTILINE)
    return {name: calls for name, calls, _ in row.findall(served)}, set(row.findall(left))


@pytest.mark.parametrize(
    ("size", "route"), [(3, "auto"), pytest.param(2, "mpi", marks=pytest.mark.slow)]
)
def test_programs_pass_their_own_checks(jobs, launch, size, route):
    done = jobs.run(*launch(route), "-n", size, *ACCEL, "--report", HERE / "accel_programs.py")
    assert sorted_lines(done) == CHECKS * size
    served, left = rows(done.stderr)
    assert (served["Bcast"], served["allgather"]) == ("124", "125" if size > 2 else "124")
    assert {
        ("Allreduce", "2", "its operator"),
        ("allreduce", "1", "its operator"),
        ("Allreduce", "1", "its datatype"),
        ("Allreduce", "1", "an inter-communicator"),
        ("Barrier", "4", "the hint roundel_accel=false"),
    } <= left
    assert done.stderr.startswith("roundel.accel: collective calls")


@pytest.mark.slow
def test_programs_pass_their_own_checks_on_two_hosts(jobs, hosts):
    done = jobs.run(*hosts.command((2, 1), *ACCEL, str(HERE / "accel_programs.py")))
    assert sorted_lines(done) == CHECKS * 3


@pytest.mark.slow
def test_programs_find_the_same_as_without_it(jobs, launch):
    found = []
    for name, python in ("plain", [sys.executable]), ("served", ACCEL):
        (folder := jobs.folder / name).mkdir()
        programs = HERE.parent / "compat" / "conformance"
        done = jobs.run(*launch("auto"), "-n", 2, *python, programs, folder)
        if name == "plain" and "libopen-pal" in done.stderr:
            pytest.skip("Open MPI crashes in these programs, without Roundel")
        assert done.returncode == 0, done.stderr
        found.append([json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)])
    assert found[0] == found[1]


def test_install_with_a_late_init_and_an_early_finalize(mpiexec):
    source = """
        import roundel.accel
        roundel.accel.install()
        assert "mpi4py" not in sys.modules
        from mpi4py import MPI
        MPI.Init_thread(MPI.THREAD_SINGLE)
        half = MPI.COMM_WORLD.Split()
        try:
            half.allreduce(1, MPI.MAX if half.rank else MPI.SUM)
        except roundel.MismatchError:
            say("disagree")
        half.Free()
        MPI.Finalize()
    """
    done = mpiexec(2, source, route="auto", MPI4PY_RC_INITIALIZE="false")
    assert sorted_lines(done) == ["disagree"] * 2


@pytest.mark.slow
def test_revoking_ends_the_collectives_of_every_rank(mpiexec):
    source = """
        import time, roundel.accel
        roundel.accel.install()
        from mpi4py import MPI
        try:
            MPI.COMM_SELF.Dup().Revoke()
        except NotImplementedError:
            say("cannot")
            sys.exit()
        for calls_before in 0, 1:
            comm = MPI.COMM_WORLD.Dup()
            for _ in range(calls_before):
                comm.Barrier()
            MPI.COMM_WORLD.Barrier()
            if comm.rank == 0:
                time.sleep(0.2)
                comm.Revoke()
            for call in comm.Barrier, lambda: comm.allgather(1):
                try:
                    call()
                except MPI.Exception as error:
                    say(error.Get_error_class() == MPI.ERR_REVOKED)
            comm.Free()
            assert MPI.COMM_WORLD.Dup().allreduce(1) == 2
    """
    lines = sorted_lines(mpiexec(2, source, route="auto", OMPI_MCA_mpi_ft_enable="true"))
    if "cannot" in lines:
        pytest.skip("needs an MPI that can revoke, such as Open MPI")
    assert lines == ["True"] * 8


def test_it_imports_nothing_for_a_program_without_mpi(jobs):
    code = "import sys; print(sys.argv, {'mpi4py', 'numpy', 'torch'} & set(sys.modules))"
    assert jobs.run(*ACCEL, "-c", code, "x").stdout == "['-c', 'x'] set()\n"
    done = jobs.run(*ACCEL, "--repot", "app.py")
    assert done.returncode == 2 and "there is no option --repot" in done.stderr


@pytest.mark.slow
def test_it_leaves_the_stand_in_and_one_rank_alone(jobs):
    script = jobs.script("from mpi4py import MPI; print(MPI.COMM_WORLD.allreduce(1))")
    done = jobs.run(*ROUNDEL_RUN, "-n", 2, "--mpi4py", "-m", "roundel.accel", script)
    assert sorted_lines(done) == ["2"] * 2
    done = jobs.run(*ACCEL, "--report", script)
    assert done.stdout == "1\n"
    assert rows(done.stderr) == ({}, {("allreduce", "1", "a communicator of one rank")})


@pytest.mark.slow
def test_shared_arrays(jobs, launch):
    script = jobs.script("""
        import numpy as np
        from mpi4py import MPI
        x = np.ones(100_000)
        MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, x)
        if not os.fork():
            x[0] = 7
            os._exit(0)
        os.wait()
        print(x[:2])
    """)
    done = jobs.run(*launch("auto"), "-n", 2, *ACCEL, "--share-arrays", script)
    assert sorted_lines(done) == ["[7. 2.]"] * 2


@pytest.mark.slow
def test_an_uncaught_exception_ends_the_job(jobs, launch):
    script = jobs.script("from mpi4py import MPI; 1 / MPI.COMM_WORLD.rank; MPI.COMM_WORLD.recv()")
    done = jobs.run(*launch("auto"), "-n", 2, *ACCEL, script)
    assert done.returncode and "ZeroDivisionError" in done.stderr


@pytest.mark.parametrize(
    ("call", "words"),
    [
        pytest.param("world.Barrier()", "8 s in barrier(), call 1", marks=pytest.mark.slow),
        pytest.param("copy.Barrier()", "in the first collective on", marks=pytest.mark.thorough),
        pytest.param("world.Bcast(b'x')", "and rank 1 did not", marks=pytest.mark.thorough),
    ],
)
def test_a_collective_that_compiled_code_makes_on_another_rank_is_reported(start, call, words):
    source = f"""
        import ctypes
        from mpi4py import MPI
        world, copy = MPI.COMM_WORLD, MPI.COMM_WORLD.Dup()
        if world.rank:
            handle = ctypes.c_void_p({call.partition(".")[0]}.handle)
            ctypes.PyDLL(MPI.__file__).MPI_Barrier(handle)
        else:
            {call}
    """
    report = read_until(start(2, source).stderr, '"roundel_accel": "false"')
    assert words in report and "compiled code" in report
