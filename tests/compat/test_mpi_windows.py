"""Windows on shared memory."""

import numpy as np
import pytest
from jobs import ROUNDEL_RUN, sorted_lines

import roundel
from roundel import MPI


def test_shared_memory_is_one_run_and_outlasts_its_window(ranks):
    def program(comm):
        world = MPI.COMM_WORLD
        win = MPI.Win.Allocate_shared(8 * comm.rank, 8, comm=world)
        np.frombuffer(win)[:] = comm.rank
        win.Fence()
        first, unit = win.Shared_query(MPI.PROC_NULL)
        last = np.frombuffer(win.Shared_query(2)[0])
        assert (unit, first.address + 8, win.attrs[1]) == (8, last.ctypes.data, 8 * comm.rank)
        whole = np.frombuffer(MPI.buffer.fromaddress(first.address, 24)).tolist()
        win.Free()
        return whole, last.tolist(), bool(win)

    assert ranks(3, program) == [([1, 2, 2], [2, 2], False)] * 3


@pytest.mark.parametrize("epoch", ["fence", "lock", "lock_all", "post"])
def test_put_and_get(ranks, epoch):
    def program(comm):
        world, right = MPI.COMM_WORLD, (comm.rank + 1) % comm.size
        win = MPI.Win.Allocate(64, 8, comm=world)
        own, got = np.frombuffer(win.tomemory()), np.full(6, -1.0)
        own[:] = np.arange(8) + 10 * comm.rank
        world.Barrier()
        left, target = (world.group.Incl([r % comm.size]) for r in (comm.rank - 1, right))
        begin, end = {
            "fence": (win.Fence, win.Fence),
            "lock": (lambda: win.Lock(right), lambda: win.Unlock(right)),
            "lock_all": (win.Lock_all, win.Unlock_all),
            "post": (
                lambda: (win.Post(left), win.Start(target)),
                lambda: (win.Complete(), win.Wait()),
            ),
        }[epoch]
        apart = MPI.DOUBLE.Create_vector(2, 1, 2).Commit()
        begin()
        win.Put(np.array([-2.0, -3.0]), right, (1, 1, apart))
        win.Rget([got[1:], 1, apart], right, (6, 2, MPI.DOUBLE)).Wait()
        win.Put(None, MPI.PROC_NULL)
        end()
        win.Free()
        assert (own - 10 * comm.rank * (own >= 0)).tolist() == [0, -2, 2, -3, 4, 5, 6, 7]
        assert got.tolist() == [-1, 10 * right + 6, -1, 10 * right + 7, -1, -1]

    ranks(3, program)


def test_locks_and_atomic_calls_lose_no_update(ranks):
    def program(comm):
        win = MPI.Win.Allocate(40 * (comm.rank == 0), 8, comm=MPI.COMM_WORLD)
        one, old, pair, tickets = np.ones(1, int), np.zeros(1, int), np.zeros(2, int), []
        for _ in range(150):
            win.Lock(0)
            win.Get(old, 0)
            win.Put(old + 1, 0, 0)
            win.Put(old + 1, 0, 1)
            win.Unlock(0)
            win.Lock(0, MPI.LOCK_SHARED)
            win.Get(pair, 0)
            assert pair[0] == pair[1]
            win.Accumulate(one, 0, 2)
            win.Fetch_and_op(one, old, 0, 3)
            tickets.append(int(old[0]))
            guess = old - old - 1
            while guess != old:
                guess = old.copy()
                win.Compare_and_swap(guess + 1, guess, old, 0, 4)
            win.Unlock(0)
        win.Fence()
        win.Get_accumulate(None, totals := np.zeros(5, int), 0, op=MPI.NO_OP)
        win.Free()
        return totals.tolist(), tickets

    totals, tickets = zip(*ranks(3, program), strict=True)
    assert totals == ([450] * 5,) * 3 and sorted(np.ravel(tickets)) == list(range(450))


def test_mistakes(ranks):
    def program(comm):
        def class_of(call, *arguments):
            with pytest.raises(MPI.Exception) as caught:
                call(*arguments)
            return caught.value.Get_error_class()

        world, x = MPI.COMM_WORLD, np.ones(2)
        assert class_of(MPI.Win.Allocate, -comm.rank, 1, MPI.INFO_NULL, world) == MPI.ERR_SIZE
        win = MPI.Win.Allocate(16, 8, comm=world)
        for call, *arguments in [(win.Put, x, 0), (win.Unlock, 0), (win.Complete,), (win.Wait,)]:
            assert class_of(call, *arguments) == MPI.ERR_RMA_SYNC
        win.Lock(0, MPI.LOCK_SHARED)
        assert class_of(win.Lock, 0) == class_of(win.Free) == MPI.ERR_RMA_SYNC
        assert class_of(win.Put, x, 0, 1) == class_of(win.Get, x, 0, -1) == MPI.ERR_RMA_RANGE
        assert class_of(win.Put, x, 0, (0, 1)) == MPI.ERR_TRUNCATE
        assert class_of(win.Put, x, 2) == MPI.ERR_RANK
        assert class_of(win.Accumulate, x, 0, 0, MPI.BAND) == MPI.ERR_OP
        win.Unlock(0)
        assert not any(win.tomemory())
        win.Free()
        assert class_of(win.Fence) == MPI.ERR_WIN

    ranks(2, program)


@pytest.mark.slow
def test_locks_that_are_taken_in_opposite_orders():
    def program(comm):
        win = MPI.Win.Allocate(1, comm=MPI.COMM_WORLD)
        win.Lock(comm.rank)
        comm.barrier()
        with pytest.raises(roundel.DeadlockError, match="a window of COMM_WORLD"):
            win.Lock(1 - comm.rank)

    roundel.run(program, ranks=2)


@pytest.mark.parametrize(
    "holding",
    ["win.Lock(0); die()", pytest.param("win._impl.locks.latched(0, die)", marks=pytest.mark.slow)],
)
def test_a_rank_that_dies_with_a_lock(jobs, holding):
    source = f"""
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        win = MPI.Win.Allocate(8, comm=world)
        def die():
            world.ssend(None, 0)
            os.kill(os.getpid(), signal.SIGKILL)
        if world.rank:
            {holding}
        world.recv(source=1)
        try:
            win.Lock(0)
        except roundel.RankFailedError as error:
            print(error.rank)
    """
    done = jobs.run(*ROUNDEL_RUN, "-n", 2, "--mpi4py", "--keep-going", jobs.script(source))
    assert done.stdout == "1\n", done.stderr


def test_the_utilities_for_taking_turns(jobs):
    source = """
        import numpy as np
        from mpi4py import MPI
        from mpi4py.util import sync
        world = MPI.COMM_WORLD
        win = MPI.Win.Allocate_shared(8, comm=world)
        total = np.frombuffer(win.Shared_query(0)[0], int)
        counter = sync.Counter(5, 2, comm=world)
        turns = sync.Mutex(comm=world), sync.Semaphore(comm=world)
        for guard in turns:
            for _ in range(30):
                with guard:
                    old = total[0]
                    os.sched_yield()
                    total[0] = old + 1
            world.Barrier()
        with sync.Sequential(world):
            ticket = next(counter)
        world.Barrier()
        with sync.Condition(comm=world) as condition:
            condition.wait_for(lambda: total[0] == 182 - world.rank)
            total += 1
            condition.notify_all()
        world.Barrier()
        held = sync.Condition(turns[0])
        held.acquire()
        held.free()
        print(world.rank, ticket, total[0], sum(world.allgather(turns[0].acquire(False))))
    """
    done = jobs.run(*ROUNDEL_RUN, "-n", 3, "--mpi4py", jobs.script(source))
    assert sorted_lines(done) == ["0 5 183 1", "1 7 183 1", "2 9 183 1"]


def test_a_window_that_is_freed_as_python_ends(jobs):
    script = jobs.script("""
        from mpi4py import MPI
        class Owner:
            window = MPI.Win.Allocate_shared(8, comm=MPI.COMM_WORLD)
            def __del__(self, write=os.write):
                self.window.Free()
                write(1, b"freed\\n")
        owner = Owner()
    """)
    done = jobs.run(*ROUNDEL_RUN, "-n", 2, "--mpi4py", script)
    assert (done.returncode, done.stdout, done.stderr) == (0, "freed\n" * 2, "")
