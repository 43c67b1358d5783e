"""roundel.invite and roundel.join, on other people's workers."""

import dataclasses
import gc
import multiprocessing
import os
import pickle
import signal
import sys
import textwrap
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack

import cloudpickle
import numpy as np
import pytest
from jobs import LIMIT, finish, sorted_lines, with_a_short_backlog

import roundel
from roundel.launch.join import handover

WORK = """
import numpy as np

def work(ticket, rank):
    with roundel.join(ticket, rank) as comm:
        return comm.rank, comm.size, int(comm.allreduce(np.full(100_000, 10**rank))[-1])

def meetings(size):
    return [([roundel.invite(size)] * size, range(size)[::step]) for step in (1, -1)]

if __name__ == "__main__":
"""
POOLS = {
    "multiprocessing": """
        import multiprocessing
        with multiprocessing.get_context(sys.argv[1]).Pool(3) as pool:
            for meeting in meetings(3):
                print(sorted(pool.starmap(work, zip(*meeting), chunksize=1)))
    """,
    "concurrent.futures": """
        from concurrent.futures import ProcessPoolExecutor
        with ProcessPoolExecutor(3) as pool:
            for meeting in meetings(3):
                print(sorted(pool.map(work, *meeting)))
    """,
    "joblib": """
        from joblib import Parallel, delayed
        for meeting in meetings(3):
            print(sorted(Parallel(3, batch_size=1)(delayed(work)(*each) for each in zip(*meeting))))
    """,
    "distributed": """
        from distributed import Client, LocalCluster
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with LocalCluster(n_workers=3, **options) as cluster, Client(cluster) as client:
            for meeting in meetings(3):
                places = zip(*meeting, client.nthreads())
                tasks = [client.submit(work, t, r, workers=[worker]) for t, r, worker in places]
                print(sorted(client.gather(tasks)))
    """,
}


@pytest.mark.parametrize(
    ("library", "method"),
    [
        ("multiprocessing", "fork"),
        pytest.param("multiprocessing", "spawn", marks=pytest.mark.slow),
        pytest.param("multiprocessing", "forkserver", marks=pytest.mark.slow),
        pytest.param("concurrent.futures", "", marks=pytest.mark.slow),
        pytest.param("joblib", "", marks=pytest.mark.slow),
        pytest.param("distributed", "", marks=pytest.mark.slow),
    ],
)
def test_the_workers_of(jobs, library, method):
    pytest.importorskip(library)
    script = jobs.script(WORK + textwrap.indent(textwrap.dedent(POOLS[library]), "    "))
    done = jobs.run(sys.executable, script, method)
    assert sorted_lines(done) == [str([(rank, 3, 111) for rank in range(3)])] * 2


@pytest.fixture(scope="module")
def pool():
    """`pool(fn, ticket, ranks)` gives the outcome of `fn(ticket, rank)` for each of the ranks."""
    with ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as executor:

        def run(fn, ticket, ranks, limit=LIMIT):
            tasks = [executor.submit(pickle.loads, _call(fn, ticket, rank)) for rank in ranks]
            return [task.exception(limit) or task.result() for task in tasks]

        cloudpickle.register_pickle_by_value(sys.modules[__name__])
        assert run(total, roundel.invite(3), range(3)) == [3] * 3  # all workers are up
        yield run
        cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


def _call(fn, *args):
    """A pickle that calls `fn` as it is loaded."""

    class Call:
        def __reduce__(self):
            return fn, args

    return cloudpickle.dumps(Call())


def total(ticket, rank, timeout=LIMIT):
    with roundel.join(ticket, rank, timeout) as comm:
        return int(comm.allreduce(1))


def test_several_meetings_at_once_left_in_any_order(pool):
    def nested(tickets, rank):
        stacks = [ExitStack(), ExitStack()]
        places = zip(stacks, tickets, (rank, 1 - rank), strict=True)
        comms = [stack.enter_context(roundel.join(*place)) for stack, *place in places]
        comms[0].state["mine"] = rank
        results = [comm.allgather(rank).tolist() for comm in comms], comms[1].state
        for stack in stacks[:: 1 - 2 * rank]:
            stack.close()
        return results

    def threaded(tickets, rank):
        with ThreadPoolExecutor(4) as threads:
            return list(threads.map(total, tickets[:: 1 - 2 * rank], [rank] * 4))

    tickets = [roundel.invite(2) for _ in range(6)]
    assert pool(nested, tickets[:2], range(2)) == [([[0, 1], [1, 0]], {})] * 2
    assert pool(threaded, tickets[2:], range(2)) == [[2] * 4] * 2


@pytest.mark.slow
@pytest.mark.timeout(330)
def test_a_thousand_meetings_leave_nothing_behind(pool):
    def usage():
        with open("/proc/self/statm") as sizes, open("/proc/self/maps") as maps:
            resident, segments = int(sizes.read().split()[1]), maps.read().count("memfd:roundel")
        return len(os.listdir("/proc/self/fd")), threading.active_count(), segments, resident

    def attend(ticket, rank):
        with roundel.join(ticket, rank) as comm:
            comm.nonblocking.allreduce(comm.empty(5000, int)).wait()
            assert comm.dup().objects.allgather(rank) == [0, 1]

    def attend_all(tickets, rank):
        gc.collect()
        for ticket in tickets[:20]:
            attend(ticket, rank)
        before = usage()
        for ticket in tickets[20:]:
            attend(ticket, rank)
        return np.subtract(usage(), before).tolist()

    descriptors = len(os.listdir("/proc/self/fd"))
    tickets = [roundel.invite(2) for _ in range(1020)]
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    for *counts, pages in pool(attend_all, tickets, range(2), limit=300):
        assert counts == [0, 0, 0]
        assert pages * os.sysconf("SC_PAGE_SIZE") < 3 << 20


def test_the_guarantees_hold(pool):
    def raises(ticket, rank):
        with roundel.join(ticket, rank) as comm:
            return comm.barrier() if rank else 1 / 0

    def disagrees(ticket, rank):
        with roundel.join(ticket, rank) as comm:
            comm.allreduce(np.zeros(2 + rank))

    def skips(ticket, rank):
        with roundel.join(ticket, rank) as comm:
            return rank or comm.bcast(np.zeros(2))

    own, other = pool(raises, roundel.invite(2), range(2))
    assert (type(own), type(other), other.rank) == (ZeroDivisionError, roundel.RankFailedError, 0)
    assert "rank 0 raised ZeroDivisionError" in str(other)
    assert {type(e) for e in pool(disagrees, roundel.invite(2), range(2))} == {
        roundel.MismatchError
    }
    assert pool(skips, roundel.invite(2), range(2))[0].rank == 1


def worker(jobs, ticket, body, within=(), before=""):
    script = jobs.script(f"""
        import pickle
        ticket = pickle.loads({pickle.dumps(ticket)!r})
        {before}
        with roundel.join(ticket, 1) as comm:
            {body}
    """)
    return jobs.start(*within, sys.executable, script)


def test_a_worker_that_dies(jobs):
    process = worker(jobs, ticket := roundel.invite(2), "os.kill(os.getpid(), signal.SIGKILL)")
    with pytest.raises(roundel.RankFailedError) as caught:
        total(ticket, 0)
    assert (caught.value.rank, finish(process).returncode) == (1, -signal.SIGKILL)


@pytest.mark.slow
def test_a_worker_that_dies_is_not_waited_for_at_the_end(jobs):
    process = worker(
        jobs, ticket := roundel.invite(2), "comm.barrier(); time.sleep(0.1); os._exit(3)"
    )
    with roundel.join(ticket, 0) as comm:
        comm.barrier()
    assert finish(process).returncode == 3


@pytest.mark.slow
def test_the_time_out_lists_who_is_missing_and_a_latecomer_does_not_wait(pool):
    def impatient(ticket, rank):
        return total(ticket, rank, 3 if rank == 3 else 600)

    ticket = roundel.invite(4)
    for error in pool(impatient, ticket, (1, 3)):
        assert (type(error), str(error)) == (
            TimeoutError,
            "ranks 0 and 2 did not join within 3 s",
        )
    with pytest.raises(TimeoutError, match="has been used: its meeting timed out"):
        total(ticket, 0)


@pytest.mark.slow
def test_a_rank_taken_twice(pool):
    errors = pool(total, roundel.invite(2), (1, 1))
    assert {type(error) for error in errors} == {roundel.RoundelError, TimeoutError}
    assert all("rank 1 is taken twice" in str(error) for error in errors)


def test_two_ranks_in_one_process(monkeypatch):
    monkeypatch.setattr(handover, "_AFTER_A_MISTAKE", 0.1)
    ticket = roundel.invite(2)
    with ThreadPoolExecutor(2) as threads:
        tasks = [threads.submit(total, ticket, rank, 600) for rank in range(2)]
    assert all("ranks 0 and 1 are in one process" in str(task.exception()) for task in tasks)


def test_a_used_ticket_is_refused_also_by_a_process_that_was_not_there(pool):
    ticket = roundel.invite(2)
    assert pool(total, ticket, range(2)) == [2, 2]
    with pytest.raises(roundel.RoundelError, match="this ticket has been used"):
        total(ticket, 0)


@pytest.mark.slow
def test_a_ticket_outlives_its_inviter(jobs):
    script = jobs.script("import pickle\nprint(pickle.dumps(roundel.invite(1)).hex())")
    ticket = pickle.loads(bytes.fromhex(jobs.run(sys.executable, script).stdout))
    assert total(ticket, 0) == 1
    with pytest.raises(roundel.RoundelError, match="this ticket has been used"):
        total(ticket, 0)


@pytest.mark.slow
def test_a_worker_on_another_machine(jobs):
    ticket = roundel.invite(2)
    with pytest.raises(roundel.RoundelError, match=r"on another machine.* made on, far"):
        total(dataclasses.replace(ticket, kernel="other", host="far"), 0)
    done = finish(worker(jobs, ticket, "pass", within=with_a_short_backlog()))
    assert "RoundelError: this worker is in another network namespace" in done.stderr


@pytest.mark.slow
def test_another_version(jobs):
    ticket = roundel.invite(2)
    process = worker(jobs, ticket, "pass", before="roundel.version.__version__ = '0.0.1'")
    with pytest.raises(roundel.RoundelError, match=r"has (Roundel )?0\.0\.1"):
        total(ticket, 0)
    assert roundel.__version__ in finish(process).stderr.splitlines()[-1]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
@pytest.mark.slow
def test_another_user_is_refused(jobs):
    before = "roundel.join, roundel.Communicator; os.setuid(54321)"
    done = finish(worker(jobs, roundel.invite(2), "pass", before=before))
    assert "PermissionError: the ticket is of another user, 0" in done.stderr


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: roundel.invite(0), ValueError, "at least 1"),
        (lambda: roundel.invite(10**9), ValueError, "at most 1024"),
        (lambda: total(0, roundel.invite(2)), TypeError, "must come from roundel.invite"),
        (lambda: total(roundel.invite(2), 2), ValueError, "ranks are 0 to 1"),
        (lambda: total(roundel.invite(2), 1.0), TypeError, "whole number"),
        (lambda: total(roundel.invite(2), 0, -1), ValueError, "positive"),
    ],
)
def test_bad_arguments(call, kind, words):
    with pytest.raises(kind, match=words):
        call()


def test_a_communicator_ends_with_its_block():
    with roundel.join(roundel.invite(1), 0, None) as comm:
        shared = comm.empty(10_000)
        shared[:] = 7
    with pytest.raises(RuntimeError, match="has ended"):
        comm.barrier()
    comm.close()
    assert shared.sum() == 70_000


@pytest.mark.thorough
def test_more_workers_than_a_short_backlog_by_far(jobs):
    script = jobs.script("""
        import multiprocessing
        def work(ticket, rank):
            with roundel.join(ticket, rank) as comm:
                return int(comm.allreduce(1))
        work(roundel.invite(1), 0)
        ticket = roundel.invite(160)
        with multiprocessing.get_context("fork").Pool(160) as pool:
            print(set(pool.starmap(work, [(ticket, rank) for rank in range(160)], 1)))
    """)
    assert sorted_lines(jobs.run(*with_a_short_backlog(), sys.executable, script)) == ["{160}"]
