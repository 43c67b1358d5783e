"""roundel.world() under each launcher."""

import sys

import pytest
from jobs import ROUNDEL_RUN, finish, read_until, sorted_lines
from launchers import (
    MPIEXEC,
    OPEN_MPI_SETTINGS,
    TORCHRUN,
    needs_mpi4py,
    needs_mpiexec,
    needs_torch,
    srun,
)

SUM = """
comm = roundel.world()
os.write(1, f"{comm.rank} {comm.allreduce(int(sys.argv[1]))}\\n".encode())
"""
RANK = "rank = int(os.getenv('PMI_RANK') or os.getenv('OMPI_COMM_WORLD_RANK') or os.getenv('RANK'))"


@pytest.fixture(autouse=True)
def open_mpi_settings(jobs):
    jobs.environment |= OPEN_MPI_SETTINGS


def mpiexec(n):
    return MPIEXEC, "-n", n, sys.executable


@pytest.fixture(params=["roundel", pytest.param("mpiexec", marks=needs_mpiexec)])
def two_ranks(request):
    return (*ROUNDEL_RUN, "-n", 2, "--grace", 50) if request.param == "roundel" else mpiexec(2)


def test_one_rank_without_a_launcher_and_in_a_batch_script(jobs):
    script = jobs.script(SUM + "\nassert roundel.world() is comm")
    batch = {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "8"}
    for variables in ({}, batch):
        assert sorted_lines(jobs.run(sys.executable, script, 5, env=variables)) == ["0 5"]


def test_threads_and_exit_handlers_may_still_communicate(jobs, two_ranks):
    script = jobs.script("""
        import atexit, threading

        def total(k):
            os.write(1, f"{comm.allreduce(k)}\\n".encode())

        def late():
            threading.main_thread().join()
            total(1)

        atexit.register(total, 2)
        comm = roundel.world()
        atexit.register(total, 3)
        threading.Thread(target=late).start()
    """)
    assert sorted_lines(jobs.run(*two_ranks, script)) == list("224466")


def test_a_ranks_children_are_not_that_rank(jobs, two_ranks):
    script = jobs.script("""
        def size_in_fork():
            if pid := os.fork():
                return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            sys.exit(roundel.world().size)

        early = size_in_fork()
        comm = roundel.world()
        child = subprocess.run([sys.executable, "-c", "import roundel; exit(roundel.world().size)"])
        os.write(1, f"{early} {size_in_fork()} {child.returncode} {comm.allreduce(1)}\\n".encode())
    """)
    assert sorted_lines(jobs.run(*two_ranks, script)) == ["1 1 1 2"] * 2


def test_a_mismatch_at_exit_fails_the_job_and_loses_no_file(jobs, two_ranks):
    script = jobs.script("""
        import numpy as np
        comm = roundel.world()
        log = open(f"log{comm.rank}", "w")
        log.write("kept")
        try:
            comm.bcast(np.zeros(2, ["f4", "i4"][comm.rank]))
        except roundel.MismatchError:
            if comm.rank == 0:
                raise
    """)
    done = jobs.run(*two_ranks, script)
    assert done.returncode != 0
    assert "MismatchError" in done.stderr
    assert (jobs.folder / "log0").read_text() == "kept"


@needs_mpiexec
@pytest.mark.slow
def test_two_jobs_at_once_with_a_slow_rank(jobs):
    script = jobs.script(f"{RANK}\ntime.sleep(1.2 * (rank == int(sys.argv[2])))\n{SUM}")
    first, second = jobs.start(*mpiexec(2), script, 1, 0), jobs.start(*mpiexec(2), script, 10, 1)
    assert sorted_lines(finish(first)) == ["0 2", "1 2"]
    assert sorted_lines(finish(second)) == ["0 20", "1 20"]


@needs_mpiexec
def test_a_wrapper_script_that_runs_two_programs(jobs):
    script = jobs.script(SUM)
    (jobs.folder / "wrap.sh").write_text(f'"$1" {script} 1 && "$1" {script} 2\nexit $?\n')
    done = jobs.run(MPIEXEC, "-n", 2, "sh", "wrap.sh", sys.executable)
    assert sorted_lines(done) == ["0 2", "0 4", "1 2", "1 4"]


@needs_mpiexec
@pytest.mark.parametrize("absent", [0, 2])
def test_a_rank_that_exits_without_joining(jobs, absent):
    script = jobs.script(f"""
        {RANK}
        try:
            rank == {absent} or roundel.world()
        except roundel.RankFailedError as error:
            os.write(1, f"{{error.rank}}\\n".encode())
    """)
    lines = sorted_lines(jobs.run(*mpiexec(3), script))
    assert len(lines) == 2
    assert str(absent) in lines


@needs_mpiexec
@pytest.mark.parametrize("hook", ["pass", "sys.excepthook = sys.__excepthook__"])
def test_an_uncaught_exception_reaches_the_peers(jobs, hook):
    script = jobs.script(f"""
        comm = roundel.world()
        {hook}
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if comm.rank == 1:
            raise ValueError("broken")
        try:
            comm.barrier()
        except roundel.RankFailedError as error:
            print(error, flush=True)
    """)
    done = jobs.run(*mpiexec(2), script)
    assert done.returncode != 0
    assert "raised ValueError: broken" in done.stdout
    assert 'raise ValueError("broken")' in done.stderr


@needs_mpiexec
@needs_mpi4py
@pytest.mark.slow
def test_beside_mpi4py_and_an_exception_ends_ranks_that_are_inside_mpi(jobs):
    script = jobs.script("""
        comm = roundel.world()
        from mpi4py import MPI
        assert comm.rank == MPI.COMM_WORLD.rank
        assert comm.allreduce(1) == MPI.COMM_WORLD.allreduce(1) == 2
        if comm.rank == 1:
            raise ValueError("after the sums")
        MPI.COMM_WORLD.recv()
    """)
    done = jobs.run(*mpiexec(2), script)
    assert done.returncode != 0
    assert "ValueError: after the sums" in done.stderr


@needs_mpiexec
@pytest.mark.slow
def test_a_rank_may_run_mpiexec_itself(jobs):
    inner = [*map(str, mpiexec(2)), jobs.script(SUM, "inner.py"), "1"]
    script = jobs.script(f"if roundel.world().rank == 0: subprocess.run({inner}, check=True)")
    assert sorted_lines(jobs.run(*mpiexec(2), script)) == ["0 2", "1 2"]


@pytest.mark.thorough
@needs_torch
def test_torchrun_with_a_restart(jobs):
    script = jobs.script("""
        comm = roundel.world()
        attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
        if attempt == "0" and comm.rank == 1:
            os._exit(1)
        os.write(1, f"{attempt} {comm.rank} {comm.allreduce(1)}\\n".encode())
    """)
    done = jobs.run(*TORCHRUN, "--nproc-per-node=2", "--max-restarts=1", script)
    assert sorted_lines(done) == ["1 0 2", "1 1 2"]


@needs_torch
@pytest.mark.slow
def test_torchrun_with_a_rank_that_exits_without_joining(jobs):
    script = jobs.script(f"{RANK}\nrank == 1 or roundel.world()")
    done = jobs.run(*TORCHRUN, "--nproc-per-node=2", script)
    assert done.returncode != 0
    assert "rank 1 ended before joining" in done.stderr


def test_the_tasks_of_a_slurm_step_join(jobs):
    script = jobs.script(SUM)
    tasks = [jobs.start(sys.executable, script, 1, env=srun(jobs, rank, 2)) for rank in (1, 0)]
    assert [sorted_lines(finish(task)) for task in tasks] == [["1 2"], ["0 2"]]


@pytest.mark.parametrize(("rank", "absent"), [(0, "ranks 1 and 2"), (1, "rank 0")])
def test_a_rank_that_never_joins_is_named(jobs, rank, absent):
    variables = srun(jobs, rank, 3, ROUNDEL_TIMEOUT="0.1")
    done = jobs.run(sys.executable, jobs.script(SUM), 1, env=variables)
    assert f"TimeoutError: {absent} did not join within 0.1 s" in done.stderr


def test_a_rank_that_dies_while_it_waits_for_the_others(jobs):
    script = jobs.script("""
        from roundel.launch.join.handover import Client
        Client.take = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
        print("joining", flush=True)
        roundel.world()
    """)
    host = jobs.start(sys.executable, script, env=srun(jobs, 0, 3))
    read_until(host.stdout, "joining")
    jobs.start(sys.executable, script, env=srun(jobs, 2, 3))
    assert "RankFailedError: rank 2 ended while the ranks were joining" in finish(host).stderr


TORCH_ON_TWO_MACHINES = {
    "RANK": "0",
    "WORLD_SIZE": "4",
    "LOCAL_WORLD_SIZE": "2",
    "MASTER_PORT": "1",
}


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"PMI_RANK": "0", "PMI_SIZE": "4", "MPI_LOCALNRANKS": "2"}, "machines, and that needs"),
        ({"PMIX_RANK": "1"}, "PMIX_RANK shows a launcher"),
        (TORCH_ON_TWO_MACHINES, "Start the job with mpiexec"),
        ({"ROUNDEL_ROUTE": "mpi"}, "pip install mpi4py"),
        ({"ROUNDEL_ROUTE": "tcp"}, "ROUNDEL_ROUTE must be"),
        ({"ROUNDEL_TIMEOUT": "soon"}, "ROUNDEL_TIMEOUT must be"),
    ],
)
def test_a_world_that_cannot_be_had_is_an_error(jobs, variables, words):
    script = jobs.script("sys.modules['mpi4py'] = None\nroundel.world()")
    done = jobs.run(sys.executable, script, env=variables)
    assert done.returncode == 1
    assert words in done.stderr
