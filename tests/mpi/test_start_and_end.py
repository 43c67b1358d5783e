"""How a job that meets through MPI starts, and how it ends, well or badly."""

import json

import pytest
from jobs import sorted_lines

from roundel import Machine
from roundel.selection.tuning import Tuning

RANK = "from mpi4py import MPI; rank = MPI.COMM_WORLD.rank"


@pytest.mark.parametrize("ending", ["", "MPI.Finalize()", "if rank: MPI.Finalize()"])
def test_a_clean_end_tells_only_of_the_messages_that_are_left_over(mpiexec, ending):
    source = f"""
        {RANK}
        # The ranks make their jobs in different orders, and in the end wait in all of them.
        alone = roundel.from_mpi(MPI.COMM_SELF) if rank else None
        comm = roundel.world()
        other = roundel.from_mpi(MPI.COMM_WORLD)
        other.send(np.zeros(5), 1 - rank)
        out = np.zeros(300_000)
        comm.nonblocking.allreduce(np.ones(300_000), out)
        if (child := os.fork()) == 0:
            try:
                comm.barrier()
            except RuntimeError:
                os._exit(7)
        say(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        {ending}
    """
    done = mpiexec(2, source)
    assert sorted_lines(done) == ["7", "7"]
    assert sorted(done.stderr.splitlines()) == [
        *(f"  rank {rank} sent 40 bytes to rank {1 - rank} with tag 0" for rank in (0, 1)),
        *["roundel:0: MismatchWarning: a message was sent and never received"] * 2,
    ]


def test_the_background_thread_has_ended_when_mpi_begins_to(mpiexec):
    source = f"""
        {RANK}
        import threading
        comm = roundel.world()
        # MPI_Finalize deletes the latest attribute first.
        report = lambda *_: say([thread.name for thread in threading.enumerate()], out.min())
        MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=report), True)
        out = np.zeros(4_000_000)
        comm.nonblocking.allreduce(np.ones(out.size), out)
        MPI.Finalize()
    """
    assert sorted_lines(mpiexec(2, source)) == ["['MainThread'] 2.0"] * 2


def test_a_job_ends_when_mpi_is_finalised_behind_its_back(mpiexec):
    source = """
        from mpi4py.MPI import Finalize
        comm = roundel.world()
        say(comm.allreduce(np.ones(1)))
        Finalize()
        try:
            comm.barrier()
        except (RuntimeError, roundel.RoundelError):
            say("ended")
    """
    assert sorted_lines(mpiexec(2, source)) == ["[2.]", "[2.]", "ended", "ended"]


@pytest.mark.parametrize("join", ["roundel.world()", "roundel.from_mpi(MPI.COMM_WORLD)"])
def test_an_exception_ends_the_job_with_its_traceback(mpiexec, jobs, join):
    source = f"""
        {RANK}
        comm = {join}
        def culprit():
            raise KeyError("the cause")
        [culprit, comm.barrier, lambda: time.sleep(100)][rank]()
    """
    done = mpiexec(3, source)
    assert done.returncode != 0
    assert "in culprit" in done.stderr and "KeyError: 'the cause'" in done.stderr
    assert jobs.leftovers() == []


def test_a_slow_launcher_gets_to_read_the_traceback_before_mpi_is_aborted(mpiexec):
    source = f"""
        {RANK}
        roundel.world().barrier()
        if rank == 0:
            time.sleep(100)
        os.kill(os.getppid(), signal.SIGSTOP)
        subprocess.Popen(["sh", "-c", f"sleep 0.5; kill -CONT {{os.getppid()}}"])
        raise KeyError("the cause")
    """
    assert "KeyError: 'the cause'" in mpiexec(2, source).stderr


def test_a_rank_that_ends_early_is_named(mpiexec):
    done = mpiexec(2, "comm = roundel.world()\nif comm.rank: comm.allreduce(np.ones(100_000))")
    assert done.returncode != 0
    assert "RankFailedError: rank 0 has ended" in done.stderr


def test_a_mismatch_that_no_call_reports_fails_the_job(mpiexec):
    source = f"""
        {RANK}
        with roundel.from_mpi(MPI.COMM_WORLD) as comm:
            comm.nonblocking.allreduce(np.zeros(1 + rank))
    """
    done = mpiexec(2, source)
    assert done.returncode != 0
    assert "MismatchError" in done.stderr


def test_the_time_limit_names_the_late_rank(mpiexec):
    source = f"""
        {RANK}
        MPI.COMM_WORLD.Barrier()
        comm = roundel.world()
        comm._group.timeout = 0.2
        comm.barrier() if rank else time.sleep(100)
    """
    done = mpiexec(2, source)
    assert done.returncode != 0
    assert "TimeoutError: waited 0.2 s in barrier" in done.stderr
    assert "rank 0 has not arrived" in done.stderr


@pytest.mark.slow
def test_the_time_limit_holds_while_the_ranks_meet(mpiexec):
    source = f"{RANK}\nroundel.world() if rank else time.sleep(100)"
    done = mpiexec(2, source, ROUNDEL_TIMEOUT="0.2")
    assert done.returncode != 0
    assert "TimeoutError: not all ranks of the MPI communicator came within 0.2 s" in done.stderr


def test_ranks_that_differ_are_refused_at_the_start(mpiexec, jobs):

    tuning = Tuning(Machine(latency=1e-6, bandwidth=1e9))
    (jobs.folder / "tuned.json").write_text(tuning.text())
    (jobs.folder / "broken.json").write_text(json.dumps([]))
    source = f"""
        {RANK}
        from roundel.launch.join import placement
        def attempt():
            try:
                roundel.world()
            except (roundel.RoundelError, ValueError) as error:
                say(rank, str(error).splitlines()[0])
        for name in ("tuned.json", "broken.json"):
            os.environ["ROUNDEL_TUNING"] = name if rank else "off"
            attempt()
        placement.__version__ = f"9.{{rank}}"
        attempt()
    """
    lines = sorted_lines(mpiexec(2, source))
    for text in ("differ in their tuning", "can't use the tuning file", "has Roundel 9.1, but"):
        assert [line[0] for line in lines if text in line] == ["0", "1"], lines


def test_a_failure_of_mpi_is_an_error(mpiexec):
    """MPI refuses every send, since the route is given a null datatype."""
    source = f"""
        {RANK}
        MPI.BYTE = MPI.DATATYPE_NULL
        roundel.world().allreduce(1)
    """
    done = mpiexec(2, source)
    assert done.returncode != 0
    assert "RoundelError: MPI failed on this rank in allreduce" in done.stderr
    assert "datatype" in done.stderr.lower()


@pytest.mark.slow
def test_arrays_that_mpi_never_lets_go_of_end_the_job(mpiexec):
    """Rank 1 asks for the long message, and then never calls MPI again."""
    source = f"""
        {RANK}
        from roundel.launch.join.mpi import library
        library.PATIENCE = 0.3
        comm = roundel.world()
        x = np.zeros(30 << 20, np.uint8)
        comm.barrier()
        if rank == 0:
            comm._group.timeout = 0.5
            request = comm.nonblocking.bcast(x)
            comm.send(x[:1], 1)
            while not os.path.exists("asked"):
                time.sleep(0.01)
            request.wait()
        comm.recv(x[:1], 0)
        request = comm.nonblocking.bcast(x)
        open("asked", "w").close()
        time.sleep(100)
    """
    done = mpiexec(2, source, MPI4PY_RC_THREAD_LEVEL="funneled")
    assert done.returncode != 0
    assert "after 0.3 s MPI still holds its arrays" in done.stderr
