"""Roundel inside an MPI program."""

import pytest
from jobs import ROUNDEL_RUN, sorted_lines, with_a_short_backlog


@pytest.mark.parametrize("route", ["auto", "mpi"])
def test_communicators_of_every_kind(mpiexec, route):
    source = """
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        wildcard = world.irecv()
        whole = roundel.from_mpi(world)
        half = world.Split(world.rank == 1, -world.rank)
        part = roundel.from_mpi(half)
        inter = roundel.from_mpi(half.Create_intercomm(0, world.Dup(), 1 + (world.rank == 1), 9))
        half.Free()
        assert (whole.rank, whole.size) == (world.rank, 3)
        assert roundel.from_mpi(MPI.COMM_SELF).allreduce(4) == 4
        results = [comm.allgather(world.rank).tolist() for comm in (whole, part, inter)]
        assert not wildcard.Test()
        whole.barrier()
        world.send("ours", (world.rank + 1) % 3)
        shared = sum(place >= 0 for place in whole._group.job.cluster.local_ranks)
        say(world.rank, *results, wildcard.wait(), shared)
    """
    done, shared = mpiexec(3, source, route=route), {"auto": 3, "mpi": 1}[route]
    assert sorted_lines(done) == [
        f"0 [0, 1, 2] [2, 0] [1] ours {shared}",
        f"1 [0, 1, 2] [1] [2, 0] ours {shared}",
        f"2 [0, 1, 2] [2, 0] [1] ours {shared}",
    ]
    assert done.stderr == ""


@pytest.mark.parametrize(
    ("route", "count"),
    [
        ("auto", 20),
        ("mpi", 20),
        pytest.param("mpi", 2200, marks=pytest.mark.thorough),
    ],
)
def test_closing_or_dropping_frees_the_job(mpiexec, route, count):
    """MPICH has room for 2,048 communicators."""
    source = """
        import gc, threading
        from mpi4py import MPI
        def held():
            gc.collect()
            return len(os.listdir("/proc/self/fd")) + threading.active_count()
        for turn in range(int(sys.argv[1])):
            comm = roundel.from_mpi(MPI.COMM_WORLD)
            assert comm.nonblocking.allreduce(turn).wait() == 2 * turn
            if turn % 2:
                comm.close()
            if turn == 4:
                before = held()
        held()
        roundel.from_mpi(MPI.COMM_WORLD).barrier()
        say(held() - before)
    """
    assert all(int(more) < 8 for more in sorted_lines(mpiexec(2, source, count, route=route)))


def test_what_derives_from_a_closed_communicator_lives_on(mpiexec):
    source = """
        from mpi4py import MPI
        with roundel.from_mpi(MPI.COMM_WORLD) as comm:
            copy = comm.dup()
        assert copy.allreduce(1) == 2
        again = copy.persistent.allreduce(np.ones(3))
        copy.close()
        say(again.start().wait())
    """
    assert sorted_lines(mpiexec(2, source)) == ["[2. 2. 2.]"] * 2


def test_bad_arguments(mpiexec):
    source = """
        from mpi4py import MPI
        def attempt(comm):
            try:
                roundel.from_mpi(comm)
            except Exception as error:
                say(f"{type(error).__name__}: {error}")
        attempt("world")
        attempt(MPI.COMM_NULL)
        comm = roundel.from_mpi(MPI.COMM_WORLD)
        MPI.Finalize()
        attempt(MPI.COMM_WORLD)
        try:
            comm.barrier()
        except RuntimeError as error:
            say(error)
    """
    assert mpiexec(1, source).stdout.splitlines() == [
        "TypeError: from_mpi needs an mpi4py communicator, not str",
        "ValueError: from_mpi got MPI.COMM_NULL: this rank is not in that communicator",
        "RoundelError: MPI.Finalize() has been called, so no more ranks can meet through MPI",
        "this communicator's job has ended",
    ]


@pytest.mark.parametrize("level", ["funneled", "serialized"])
def test_lower_thread_levels(mpiexec, level):
    """Rank 0 waits in one job for what rank 1 does only after the other job's call has ended."""
    source = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        from mpi4py import MPI
        first, second = (roundel.from_mpi(MPI.COMM_WORLD) for _ in range(2))
        request = first.nonblocking.allreduce(np.ones(300_000))
        if first.rank == 1:
            request.wait()
        second.barrier()
        assert set(request.wait().tolist()) == {2}
        assert threading.active_count() == 1
        try:
            if first.rank == 0:
                with ThreadPoolExecutor() as pool:
                    say(pool.submit(first.allreduce, 1).result())
            else:
                say(first.allreduce(1))
        except roundel.RoundelError as error:
            say(str(error).splitlines()[0].partition(" used ")[2].partition(",")[0])
    """
    expected = {"funneled": "Roundel in a thread that may not call MPI", "serialized": "2"}[level]
    assert sorted_lines(mpiexec(2, source, MPI4PY_RC_THREAD_LEVEL=level)) == [expected] * 2


@pytest.mark.parametrize(
    ("use", "status", "words"),
    [("", 0, "add --mpi4py"), ("roundel.from_mpi(MPI.COMM_WORLD)", 1, "COMM_WORLD has one rank")],
)
def test_mpi4py_under_roundels_launcher_is_not_left_alone_in_silence(jobs, use, status, words):
    done = jobs.run(*ROUNDEL_RUN, "-n", 2, jobs.script(f"from mpi4py import MPI\n{use}"))
    assert done.returncode == status and words in done.stderr, done.stderr


def test_more_ranks_than_the_listen_backlog(mpiexec):
    source = """
        from mpi4py import MPI
        comm = roundel.from_mpi(MPI.COMM_WORLD)
        say(comm.allreduce(1), "machines" in comm.explain("barrier"))
    """
    done = mpiexec(4, source, route="auto", within=with_a_short_backlog(), ROUNDEL_TIMEOUT="20")
    assert sorted_lines(done) == ["4 False"] * 4


@pytest.mark.parametrize("level", ["multiple", pytest.param("single", marks=pytest.mark.slow)])
def test_waiting_and_polling_keep_mpi_moving(mpiexec, level):
    source = """
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        comm = roundel.from_mpi(world)
        def poll():
            request = comm.nonblocking.barrier()
            while not request.test():
                pass
        for meet in comm.barrier, poll:
            x = np.full(2**21, float(comm.rank))
            strided = [x, 1, MPI.DOUBLE.Create_vector(2**20, 1, 2).Commit()]
            request = world.Isend(strided, 0) if comm.rank else world.Recv(strided, 1)
            meet()
            say(request.Wait() if comm.rank else x.sum())
    """
    done = mpiexec(2, source, route="auto", MPI4PY_RC_THREAD_LEVEL=level)
    assert sorted_lines(done) == ["1048576.0"] * 2 + ["True"] * 2


def test_a_world_that_met_without_mpi_keeps_it_moving_too(mpiexec):
    source = """
        comm = roundel.world()
        from mpi4py import MPI
        world, x = MPI.COMM_WORLD, np.full(2**21, float(comm.rank))
        strided = [x, 1, MPI.DOUBLE.Create_vector(2**20, 1, 2).Commit()]
        request = world.Isend(strided, 0) if comm.rank else world.Recv(strided, 1)
        comm.barrier()
        say(request.Wait() if comm.rank else x.sum())
    """
    assert sorted_lines(mpiexec(2, source, route="auto")) == ["1048576.0", "True"]
