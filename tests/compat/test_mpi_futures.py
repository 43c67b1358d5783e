"""`mpi4py.futures`, `mpi4py.util` and the package's variables."""

import pytest
from jobs import ROUNDEL_RUN, sorted_lines

POOLS = """
    from mpi4py import MPI, futures
    from mpi4py.util.pool import Pool
    base = None
    class Answer(int):
        pass
    def begin(value):
        global base
        base = value + futures.get_comm_workers().allreduce(1)
    def add(x):
        return Answer(base + x)
    def stop():
        raise GeneratorExit
    if __name__ == "__main__":
        with futures.MPIPoolExecutor(2, begin, (100,), env={"GIVEN": "yes"}) as pool:
            results = list(pool.map(add, range(5), chunksize=2, buffersize=1))
            assert type(results[0]) is Answer and pool.submit(os.getenv, "GIVEN").result() == "yes"
            assert sorted(pool.map(add, range(5), unordered=True)) == results
            error = pool.submit(add, "x").exception()
            assert type(error) is TypeError and "base + x" in str(error.__cause__)
            assert type(pool.submit(stop).exception()) is GeneratorExit
            assert "pickle" in str(pool.submit(lambda: 1).exception())
            print(pool.num_workers, results, pool.submit(os.getpid).result() != os.getpid())
        with Pool(2) as pool:
            print(pool.starmap(pow, [(2, 3), (3, 2)]), pool.apply_async(abs, (-4,)).get())
"""


def run(jobs, source, ranks, *words, **env):
    return jobs.run(*ROUNDEL_RUN, "-n", ranks, "--mpi4py", *words, jobs.script(source), env=env)


@pytest.mark.parametrize(
    ("ranks", "words"), [pytest.param(1, (), marks=pytest.mark.slow), (3, ("-m", "mpi4py.futures"))]
)
def test_a_pool_of_new_processes_or_of_the_other_ranks(jobs, ranks, words):
    done = run(jobs, POOLS, ranks, *words)
    assert sorted_lines(done) == ["2 [102, 103, 104, 105, 106] True", "[8, 9] 4"]
    assert done.stderr == "" and not jobs.leftovers()


@pytest.mark.slow
def test_a_pool_that_breaks_says_why(jobs):
    source = """
        from mpi4py import futures
        def attempt(task, **options):
            with futures.MPIPoolExecutor(2, **options) as pool:
                for _ in range(2):
                    try:
                        pool.submit(*task).result()
                    except futures.BrokenExecutor as error:
                        print(str(error).splitlines()[0])
        attempt([os._exit, 3], main=False)
        attempt([abs, 1], main=False, initializer=int, initargs=["x"])
    """
    lines = run(jobs, source, 1).stdout.splitlines()
    assert ["status 3" in line for line in lines] == [True, True, False, False], lines
    assert all("ValueError" in line for line in lines[2:])
    unguarded = "from mpi4py import futures; futures.MPIPoolExecutor(1).submit(abs, 1).result()"
    assert 'under: if __name__ == "__main__"' in run(jobs, unguarded, 1).stderr


def test_pkl5_variables_and_spawned_children(jobs):
    source = """
        import multiprocessing, tracemalloc
        import numpy as np
        from mpi4py import MPI
        from mpi4py.util import pkl5
        def vendor():
            return MPI.get_vendor()[0], MPI.COMM_WORLD.size
        if __name__ == "__main__":
            comm, large = pkl5.Intracomm(MPI.COMM_WORLD), np.arange(2.0**20)
            tracemalloc.start()
            sends = [comm.isend(value, 0) for value in ({"x": large}, [large], large[:3])]
            assert tracemalloc.get_traced_memory()[1] < large.nbytes / 2
            assert (comm.recv()["x"] == large).all() and (comm.mprobe().recv()[0] == large).all()
            assert comm.mprobe().recv().tolist() == [0, 1, 2]
            pkl5.Request.waitall(sends)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(vendor), MPI.Query_thread() == MPI.THREAD_FUNNELED)
    """
    done = run(jobs, source, 1, MPI4PY_RC_THREAD_LEVEL="Funneled", MPI4PY_RC_FAST_REDUCE="perhaps")
    assert sorted_lines(done) == ["('Roundel', 1) True"]
    assert "mpi4py.rc.fast_reduce: unexpected value 'perhaps'" in done.stderr
