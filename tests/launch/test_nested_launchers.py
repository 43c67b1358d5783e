"""Launchers nest, and their variables are inherited."""

import sys

import pytest
from jobs import finish, sorted_lines
from launchers import MPIEXEC, OPEN_MPI_SETTINGS, needs_mpi4py, needs_mpiexec, srun

SHOW = """
comm = roundel.world()
os.write(1, f"{comm.rank} {comm.allreduce(1)}\\n".encode())
"""
IMAGE = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_PORT": "29500"}


@pytest.fixture(autouse=True)
def open_mpi_settings(jobs):
    jobs.environment |= OPEN_MPI_SETTINGS


@needs_mpiexec
@pytest.mark.parametrize(
    "outer",
    [IMAGE, {**IMAGE, "WORLD_SIZE": "4"}, {**IMAGE, "TORCHELASTIC_RUN_ID": "outer"}],
    ids=["image", "pod of four", "torchrun"],
)
def test_mpiexec_inside_pytorchs_variables(jobs, outer):
    done = jobs.run(MPIEXEC, "-n", 2, sys.executable, jobs.script(SHOW), env=outer)
    assert (sorted_lines(done), done.stderr) == (["0 2", "1 2"], "")


@needs_mpiexec
@pytest.mark.slow
def test_an_image_between_mpiexec_and_the_ranks(jobs):
    image = [f"{name}={value}" for name, value in IMAGE.items()]
    done = jobs.run(MPIEXEC, "-n", 2, "env", *image, sys.executable, jobs.script(SHOW))
    assert sorted_lines(done) == ["0 2", "1 2"]


@pytest.mark.slow
def test_srun_inside_a_rank_of_mpiexec(jobs):
    """Both launchers are played by their variables."""
    outer = {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "1"}
    steps = [srun(jobs, rank, 2) for rank in range(2)]
    launcher = jobs.script(f"""
        command = [sys.executable, {jobs.script(SHOW, "task.py")!r}]
        tasks = [subprocess.Popen(command, env=os.environ | step) for step in {steps}]
        sys.exit(max(task.wait() for task in tasks))
    """)
    assert sorted_lines(jobs.run(sys.executable, launcher, env=outer)) == ["0 2", "1 2"]


def test_a_program_in_an_image_forks_its_own_ranks(jobs):
    script = jobs.script(
        "child = os.fork()\nif child and os.fork(): sys.exit(os.wait()[1] or os.wait()[1])\n"
        'os.environ.update(RANK=str(int(child > 0)), WORLD_SIZE="2")\n' + SHOW
    )
    variables = {**IMAGE, "MASTER_ADDR": str(jobs.folder)}
    assert sorted_lines(jobs.run(sys.executable, script, env=variables)) == ["0 2", "1 2"]


def test_two_launchers_equally_near_are_an_error(jobs):
    variables = srun(jobs, 0, 2) | {**IMAGE, "WORLD_SIZE": "3"}
    done = jobs.run(sys.executable, jobs.script(SHOW), env=variables)
    assert done.returncode == 1
    assert "RANK shows a job of 3 ranks, and SLURM_PROCID one of 2" in done.stderr


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"RANK": "0", "WORLD_SIZE": "2"}, "WORLD_SIZE is 2, but Roundel finds MASTER_PORT not"),
        ({"SLURM_PROCID": "3"}, "SLURM_STEP_ID and SLURM_STEP_NUM_TASKS not set"),
        ({"FLUX_JOB_SIZE": "4", **IMAGE}, "FLUX_JOB_SIZE is 4, but Roundel finds no launcher"),
    ],
)
def test_a_world_of_one_that_seems_to_be_one_of_several_says_so_once(jobs, variables, words):
    child = "subprocess.run([sys.executable, '-c', 'import roundel; roundel.world()'])"
    done = jobs.run(sys.executable, jobs.script(SHOW + child), env=variables)
    assert sorted_lines(done) == ["0 1"]
    assert "app.py:4: RuntimeWarning: this process is a world of one rank" in done.stderr
    assert done.stderr.count(words) == 1


@needs_mpiexec
@pytest.mark.slow
def test_ranks_that_lose_their_variables_say_so(jobs):
    script = jobs.script("os.environ.clear()\nroundel.world()")
    done = jobs.run(MPIEXEC, "-n", 2, sys.executable, script)
    assert done.stderr.count("its variables have not reached it") == 2


@needs_mpiexec
@needs_mpi4py
@pytest.mark.slow
def test_a_launcher_that_mpi_knows_nothing_of(jobs):
    script = jobs.script("from mpi4py import MPI\nos.environ['PALS_RANKID'] = '1'" + SHOW)
    done = finish(jobs.start(sys.executable, script))
    assert done.returncode != 0
    assert "started at least 2 ranks, but MPI sees 1" in done.stderr


def test_a_job_beyond_the_limit_is_refused_on_every_rank(jobs):
    done = jobs.run(sys.executable, jobs.script(SHOW), env=srun(jobs, 7, 10**9))
    assert "at most 1024 ranks" in done.stderr
