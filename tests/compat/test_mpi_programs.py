"""Whole programs under `roundel run --mpi4py`: importing, ending, and failing."""

import sys
import time

import pytest
from jobs import ROUNDEL_RUN, sorted_lines


def run(jobs, source, ranks=2):
    return jobs.run(*ROUNDEL_RUN, "-n", ranks, "--mpi4py", jobs.script(source))


def test_what_libraries_touch_at_import(jobs):
    source = """
        import importlib.metadata, mpi4py.rc, mpi4py.run, mpi4py.typing
        mpi4py.rc(initialize=False)
        from mpi4py import MPI
        from mpi4py.util import pkl5
        before = MPI.Is_initialized()
        MPI.Init()
        same = MPI is roundel.MPI is sys.modules["mpi4py.MPI"]
        version = importlib.metadata.version("mpi4py") == mpi4py.__version__
        print(before, same, version, pkl5.Intracomm(MPI.COMM_WORLD).allreduce(1))
        MPI.Finalize()
    """
    assert sorted_lines(run(jobs, source)) == ["False True True 2"] * 2


def test_without_the_flag_mpi4py_is_not_shadowed(jobs):
    source = """
        import importlib.util
        from roundel import MPI
        spec = importlib.util.find_spec("mpi4py")
        print(MPI.COMM_WORLD.size, spec is None or "compat" not in spec.origin)
    """
    done = jobs.run(*ROUNDEL_RUN, "-n", 2, jobs.script(source))
    assert sorted_lines(done) == ["2 True"] * 2


def test_a_script_that_used_the_world_of_one_can_start_ranks(jobs):
    source = """
        from roundel import MPI
        def main(comm):
            return MPI.COMM_WORLD.allreduce(1)
        if __name__ == "__main__":
            print(MPI.COMM_WORLD.size, roundel.run(main, ranks=2))
    """
    assert sorted_lines(jobs.run(sys.executable, jobs.script(source))) == ["1 [2, 2]"]


def test_the_module_form_of_mpi4py_runs_a_script(jobs):
    script = jobs.script("from mpi4py import MPI; print(MPI.COMM_WORLD.rank, sys.argv[1:])")
    done = jobs.run(*ROUNDEL_RUN, "-n", 2, "--mpi4py", "-m", "mpi4py", script, "x")
    assert sorted_lines(done) == ["0 ['x']", "1 ['x']"]


def test_abort_ends_every_rank_with_its_code(jobs):
    source = """
        from mpi4py import MPI
        if MPI.COMM_WORLD.rank == 1:
            print("giving up", end="")
            MPI.COMM_WORLD.Abort(7)
        MPI.COMM_WORLD.Barrier() if MPI.COMM_WORLD.rank else time.sleep(50)
    """
    began = time.monotonic()
    done = run(jobs, source, 3)
    assert (done.returncode, done.stdout.strip()) == (7, "giving up")
    assert "Abort(7)" in done.stderr
    assert time.monotonic() - began < 40


def test_buffered_sends_and_exit_callbacks_outlive_the_program(jobs):
    source = """
        import numpy as np
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(None, lambda c, k, v: print(v)), "bye")
        x = np.full(300_000, comm.rank + 1)
        if comm.rank == 0:
            comm.Bsend(x, 1)
            x[:] = 0
        else:
            time.sleep(0.3)
            comm.Recv(x, 0)
            print(x.sum())
    """
    assert sorted_lines(run(jobs, source)) == ["300000", "bye", "bye"]


def test_exit_handlers_and_destructors_can_use_communicators(jobs):
    source = """
        import atexit
        atexit.register(lambda: print(MPI.Is_finalized(), MPI.COMM_WORLD.allreduce(1)))
        from mpi4py import MPI
        class Owner:
            def __del__(self):
                self.comm.Free()
        owner = Owner()
        owner.comm = MPI.COMM_WORLD.Dup()
    """
    done = run(jobs, source)
    assert (sorted_lines(done), done.stderr) == (["False 2"] * 2, "")


def test_a_listening_thread_hears_its_own_rank_after_the_others_have_ended(jobs):
    source = """
        import threading
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        if comm.rank == 0:
            listener = threading.Thread(target=lambda: print(comm.recv()))
            listener.start()
            time.sleep(0.6)
            comm.send("stop", 0)
            listener.join()
    """
    assert sorted_lines(run(jobs, source)) == ["stop"]


def test_a_deadlock_is_reported(jobs):
    done = run(jobs, "from mpi4py import MPI; MPI.COMM_WORLD.rank or MPI.COMM_WORLD.recv()")
    assert done.returncode == 1
    assert "DeadlockError" in done.stderr


@pytest.mark.parametrize("ranks", [1, 3])
def test_an_executor_over_a_communicator(jobs, ranks):
    source = """
        from mpi4py import MPI
        from mpi4py.futures import MPICommExecutor
        def where():
            return MPI.COMM_WORLD.rank
        with MPICommExecutor() as executor:
            if executor is not None:
                print(list(executor.map(pow, range(5), [2] * 5, chunksize=2)))
                print(repr(executor.submit(divmod, 1, 0).exception())[:17])
                print("elsewhere", executor.submit(where).result() > 0)
    """
    expected = ["ZeroDivisionError", "[0, 1, 4, 9, 16]", f"elsewhere {ranks > 1}"]
    assert sorted_lines(run(jobs, source, ranks)) == expected
