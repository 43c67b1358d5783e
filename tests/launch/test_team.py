"""roundel.Team"""

import asyncio
import gc
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from jobs import LIMIT, finish, read_until, sorted_lines

import roundel
from roundel.host import processes


def prepare(comm):
    x = np.zeros(3, int)
    part = comm.split(comm.rank % 2)
    comm.state.update(pid=os.getpid(), x=x, part=part, twin=comm.dup())
    comm.state.update(total=comm.persistent.allreduce(x), cast=comm.persistent.bcast(x))


def use_everything(comm, value):
    state = comm.state
    assert state["pid"] == os.getpid() and roundel.world() is comm
    for each in (comm, state["twin"], state["part"]):
        assert each.probe(timeout=0) is None
        assert each.bcast(np.array([value + each.rank])) == value
        assert each.allreduce(np.full(50_000, value))[-1] == value * each.size
        right, got = (each.rank + 1) % each.size, np.zeros(1, int)
        assert each.sendrecv(np.array([value]), right, got, None) == value
    state["x"][:] = value + comm.rank
    assert state["total"].start().wait()[0] == 3 * value + 3
    assert state["cast"].start().wait()[0] == value
    return comm.rank


@pytest.fixture(scope="module")
def shared_team():
    with roundel.Team(3) as team:
        team.run(prepare)
        yield team


@pytest.fixture
def team(shared_team):
    """After whatever the test has done, the team still works, and has all that it had."""
    yield shared_team
    assert shared_team.run(use_everything, (time.monotonic_ns() % 1000 + 100,)) == [0, 1, 2]
    assert repr(shared_team) == "<Team of 3 ranks: idle>"


def failure_of(team, fn, *args):
    with pytest.raises(roundel.RankFailedError) as caught:
        team.run(fn, args)
    return caught.value


def test_state_modules_and_messages_last(team):
    def first(comm):
        import colorsys

        colorsys.mark = comm.rank
        comm.state["early"] = comm.nonblocking.recv(np.zeros(50_000), tag=1)
        comm.state["sum"] = comm.nonblocking.allreduce(np.ones(50_000))
        comm.objects.send("from the last run", (comm.rank + 1) % 3, tag=2)

    def second(comm):
        comm.send(np.full(50_000, 5.0), (comm.rank + 1) % 3, tag=1)
        ends = [comm.state.pop(name).wait()[-1] for name in ("early", "sum")]
        return sys.modules["colorsys"].mark, *ends, comm.objects.recv(tag=2)

    assert team.run(first) == [None] * 3
    assert team.run(second) == [(rank, 5, 3, "from the last run") for rank in range(3)]


@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("def f(comm): return 1", "def f(comm): return 2"),
        ("K = 1\ndef f(comm): return (lambda: K)()", "K = 2"),
        ("K = [1]\ndef f(comm): return K[0]", "K[0] = 2"),
        ("K = [1]; get = K.copy\ndef f(comm): return get()[0]", "K[0] = 2"),
        ("def f(comm): return len('a')", "len = lambda text: 2"),
        ("def g(): return 1\ndef f(comm): return g()", "def g(): return 2"),
        ("K = 1\ndef g(): return K\ndef f(comm): return g()", "K = 2"),
        ("class C: k = 1\ndef f(comm): return C.k", "C.k = 2"),
        ("def f(comm, k=1): return k", "f.__defaults__ = (2,)"),
        ("def f(comm): return f.k\nf.k = 1", "f.k = 2"),
        ("make = lambda k: lambda comm: k\nf = make(1)", "f = make(2)"),
        ("import types; m = types.ModuleType('m'); m.k = 1\ndef f(comm): return m.k", "m.k = 2"),
    ],
)
def test_a_function_that_has_changed_is_sent_anew(shared_team, source, change):
    names = {"__name__": "__main__"}
    for expected, code in enumerate([source, change], 1):
        exec(code, names)
        assert [shared_team.run(names["f"]) for _ in range(3)] == [[expected] * 3] * 3


def test_a_function_shares_its_globals_with_its_arguments_for_one_run(shared_team):
    names = {"__name__": "__main__"}
    exec("K = 0\ndef add():\n    global K; K += 1\ndef f(comm, g): g(); return K", names)
    assert [shared_team.run(names["f"], (names["add"],)) for _ in range(2)] == [[1] * 3] * 2


def test_ranks_follow_the_owners_path_and_folder(team, tmp_path, monkeypatch):
    (tmp_path / "added_late.py").write_text("VALUE = 7")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    results = team.run(lambda comm: (__import__("added_late").VALUE, os.getcwd()))
    assert results == [(7, str(tmp_path))] * 3


def test_a_large_argument_is_one_copy_and_writes_stay_private(team):
    def keep(comm, x):
        comm.state["kept"] = x
        x[comm.rank] = -1
        comm.barrier()
        with open("/proc/self/maps") as maps:
            files = {line.split()[4] for line in maps if "roundel-message" in line}
        return x[:3].tolist(), files

    x = np.arange(1 << 19)
    starts, files = zip(*team.run(keep, (x,)), strict=True)
    assert starts == ([-1, 1, 2], [0, -1, 2], [0, 1, -1])
    assert len(files[0]) == 1 and files[0] == files[1] == files[2]
    x[:] = 0
    for kept in team.run(lambda comm: comm.state.pop("kept")):
        np.testing.assert_array_equal(kept[3:], np.arange(3, 1 << 19))


def test_a_runs_output_is_shown_before_it_returns(team, capsys):
    def talk(comm, turn):
        import ctypes

        if comm.rank == turn % 3:
            ctypes.CDLL(None).printf(b"%d\n", turn) if turn % 2 else print(turn)
            print("unfinished" * (turn == 99), end="", file=sys.stderr)

    for turn in range(100):
        team.run(talk, (turn,))
        assert capsys.readouterr() == (f"{turn}\n", "unfinished" * (turn == 99))


def raises_everywhere(comm):
    raise KeyError("typo")


def raises_while_others_wait(comm):
    comm.send(np.array([-1]), 0)
    if comm.rank == 1:
        raise KeyError("alone")
    comm.recv(np.zeros(1), 1, tag=9) if comm.rank else comm.state["twin"].barrier()


def raises_amid_requests(comm):
    state = comm.state
    state["x"][:] = -1
    state["total"].start()
    comm.nonblocking.send(np.full(500_000, -1), (comm.rank + 1) % 3)
    if comm.rank == 0:
        state["cast"].start().wait()
        state["part"].bcast(np.array([-1]))
        raise KeyError("ahead")
    comm.nonblocking.recv(np.zeros(1, int), tag=3)
    comm.dup()


def disagrees(comm):
    comm.allreduce(np.zeros(2 + (comm.rank == 2)))


def disagrees_unnoticed(comm):
    comm.bcast(np.array([-1]), root=comm.rank)


def deadlocks(comm):
    comm.recv(np.zeros(1), (comm.rank + 1) % 3)


def returns_early(comm):
    return comm.rank == 2 or comm.allreduce(1)


def returns_before_sending(comm):
    return comm.rank or comm.recv(np.zeros(1))


def returns_before_receiving(comm):
    if comm.rank == 1:
        comm.send(np.zeros(1), 0)
    elif comm.rank == 0:
        comm.sendrecv(np.zeros(500_000), 2, np.zeros(1), 1)


def skips_a_call(comm):
    return comm.rank == 1 or comm.bcast(np.array([-1]), algorithm="direct")


def never_opens_a_line(comm):
    grid = comm.state["grid"] = comm.grid((3,))
    if comm.rank < 2:
        time.sleep(0.05)  # so that rank 2 has returned
        grid.along(0).bcast(np.array([-1]), algorithm="direct")


def returns_while_others_poll(comm):
    request = comm.rank and comm.nonblocking.barrier()
    while request and not request.test():
        time.sleep(0.001)


def returns_while_others_wait_for_a_while(comm):
    return comm.rank and comm.nonblocking.barrier().wait(timeout=600)


def skips_a_start(comm):
    comm.state["x"][:] = -1
    return comm.rank or comm.state["cast"].start().wait()


def exits(comm):
    comm.barrier() if comm.rank else sys.exit(3)


def returns_a_lock(comm):
    return threading.Lock()


@pytest.mark.parametrize(
    ("fn", "kind", "words"),
    [
        (raises_everywhere, KeyError, "raised KeyError: 'typo'"),
        (raises_while_others_wait, KeyError, "rank 1 raised KeyError: 'alone'"),
        (raises_amid_requests, KeyError, "rank 0 raised KeyError: 'ahead'"),
        (disagrees, roundel.MismatchError, "must pass the same length"),
        (disagrees_unnoticed, roundel.MismatchError, "must pass the same root"),
        (deadlocks, roundel.DeadlockError, "wait for each other"),
        (returns_early, roundel.RankFailedError, "rank 2 has returned from its function"),
        (returns_before_sending, roundel.RankFailedError, "has returned from its function"),
        (returns_before_receiving, roundel.RankFailedError, "rank 2 left early"),
        (skips_a_call, type(None), "rank 1 left early, without making collective call"),
        (never_opens_a_line, roundel.RankFailedError, "rank 2 left"),
        (returns_while_others_poll, roundel.RankFailedError, "rank 0 left early"),
        (returns_while_others_wait_for_a_while, roundel.RankFailedError, "rank 0 left early"),
        (skips_a_start, roundel.MismatchError, "started persistent requests less often"),
        (exits, SystemExit, "rank 0 exited with status 3"),
        (returns_a_lock, TypeError, "can't be pickled"),
    ],
    ids=lambda each: each.__name__ if callable(each) and not isinstance(each, type) else "",
)
def test_a_failure_ends_only_its_run(team, fn, kind, words):
    error = failure_of(team, fn)
    assert words in str(error)
    assert type(error.__cause__) is kind


def test_a_caught_error_and_a_closed_world_do_not_reach_the_next_run(team):
    def catches(comm):
        with suppress(roundel.MismatchError):
            disagrees(comm)

    assert team.run(catches) == [None] * 3
    assert team.run(use_everything, (1,)) == [0, 1, 2]
    with roundel.Team(2) as other:
        other.run(lambda comm: comm.rank and comm.close())
        assert (
            other.run(lambda comm: (comm.allreduce(1), comm is roundel.world())) == [(2, True)] * 2
        )


def test_a_grids_line_that_only_one_rank_had_used(team):
    def ahead(comm):
        grid = comm.state["grid"] = comm.grid((3,))
        return 1 / 0 if comm.rank else grid.along(0).bcast(np.array([-1]))

    failure_of(team, ahead)
    assert team.run(lambda comm: comm.state["grid"].along(0).bcast(np.array([7]))[0]) == [7] * 3


def test_a_line_that_one_rank_never_opened_holds_no_old_data(team):
    failure_of(team, never_opens_a_line)
    assert team.run(lambda comm: comm.state["grid"].along(0).bcast(np.array([7]))[0]) == [7] * 3


def test_a_communicator_may_be_closed_in_different_runs(team):
    def first(comm):
        twin = comm.state["brief"] = comm.dup()
        twin.barrier()
        return comm.rank or comm.state.pop("brief").close()

    assert team.run(first) == [None, 1, 2]
    team.run(lambda comm: comm.state.pop("brief", comm) is None)


def test_all_can_create_a_group_after_a_run_in_which_only_one_did(team):
    def create(comm, ranks):
        from roundel import MPI

        assert comm.rank < ranks
        return MPI.COMM_WORLD.Create_group(MPI.COMM_WORLD.group).allreduce(1)

    failure_of(team, create, 1)
    assert team.run(create, (3,)) == [3] * 3


@pytest.mark.slow
def test_polling_a_rank_that_has_returned_gives_a_warning(team):
    def polls(comm):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            while comm.rank == 0 and not caught:
                assert comm.probe(1, timeout=0.01) is None
        return [str(each.message) for each in caught]

    (text,), *others = team.run(polls)
    assert "the function has ended on rank 1" in text and others == [[], []]


def test_an_await_may_give_up_on_a_rank_that_has_returned(team):
    async def listen(comm):
        request = comm.state["listening"] = comm.nonblocking.recv(np.zeros(1), 0, tag=8)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(request, 0.3)

    team.run(lambda comm: comm.rank == 1 and asyncio.run(listen(comm)))
    team.run(lambda comm: comm.rank or comm.send(np.ones(1), 1, tag=8))
    assert team.run(lambda comm: comm.rank == 1 and comm.state.pop("listening").wait()[0])[1] == 1


def test_all_can_shrink_after_a_run_in_which_only_one_did(team):
    failure_of(team, lambda comm: 1 / 0 if comm.rank else comm.shrink().size)
    assert team.run(lambda comm: comm.shrink().allreduce(1)) == [3] * 3


@pytest.mark.parametrize("runs", [8, pytest.param(300, marks=pytest.mark.thorough)])
@pytest.mark.slow
def test_a_failure_at_any_point_of_a_random_program(team, runs):
    def program(comm, seed):
        rng, state, pending = np.random.default_rng(seed), comm.state, []
        stops, size = rng.integers(0, 12, 3), comm.size
        state["x"][:] = -1
        for step in range(12):
            if step == stops[comm.rank]:
                raise KeyError(seed)
            each = [comm, state["twin"], state["part"]][rng.integers(3)]
            x, right = np.full(rng.choice([1, 3000, 300_000]), -1), (each.rank + 1) % each.size
            match rng.integers(7):
                case 0:
                    each.bcast(x)
                case 1:
                    pending.append(each.nonblocking.allreduce(x))
                case 2:
                    pending += each.nonblocking.send(x, right), each.nonblocking.recv(x.copy())
                case 3:
                    state[rng.choice(["total", "cast"])].start().wait()
                case 4:
                    each.dup().gather(x)
                case 5:
                    comm.objects.alltoall([x] * size)
                case 6:
                    pending.append(each.nonblocking.send(x[:1], right, tag=5))

    for seed in range(runs):
        failure_of(team, program, seed)
        assert team.run(use_everything, (seed,)) == [0, 1, 2]


def test_calls_from_several_threads_take_turns(team):
    with ThreadPoolExecutor(3) as threads:
        sums = threads.map(lambda k: team.run(lambda comm: comm.allreduce(k)), range(30))
        assert list(sums) == [[3 * k] * 3 for k in range(30)]


@pytest.mark.slow
def test_an_idle_team_never_wakes(team):
    def switches():
        found = []
        for pid in {pid for pair in pids for pid in pair}:
            for thread in os.listdir(f"/proc/{pid}/task"):
                with open(f"/proc/{pid}/task/{thread}/status") as status:
                    found += [line for line in status if "ctxt_switches" in line]
        return found

    team.run(use_everything, (1,))
    pids, deadline = team.run(lambda comm: (os.getpid(), os.getppid())), time.monotonic() + LIMIT
    before = None
    while before != (before := switches()):  # the background threads park after a while
        assert time.monotonic() < deadline
        time.sleep(0.3)


@pytest.mark.slow
def test_a_fork_neither_uses_nor_ends_the_team(jobs):
    script = jobs.script("""
        team = roundel.Team(2)
        if os.fork() == 0:
            try:
                team.run(print)
            except RuntimeError as error:
                sys.exit(print(error))
        os.wait()
        team.run(lambda comm: os.fork() and os.wait())
        print(team.run(lambda comm: int(comm.allreduce(1))))
    """)
    lines = sorted_lines(jobs.run(sys.executable, script))
    assert lines == ["[2, 2]", "this process is a fork of the team's owner, and can't use the team"]


@pytest.mark.slow
def test_a_time_out_interrupts_the_rank_that_is_late():
    with roundel.Team(2, timeout=0.2) as team:
        error = failure_of(team, lambda comm: time.sleep(600) if comm.rank else comm.barrier())
        assert (error.rank, type(error.__cause__)) == (0, TimeoutError)
        assert team.run(lambda comm: comm.rank) == [0, 1]


@pytest.mark.slow
def test_a_rank_that_ignores_the_interrupt_delays_only_the_next_run(tmp_path, monkeypatch):
    def stubborn(comm):
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        comm.barrier()
        while comm.rank and not (tmp_path / "go").exists():
            time.sleep(0.01)
        raise KeyError

    monkeypatch.setattr("roundel.launch.start.crew._LONGEST_RECOVERY", 0.3)
    with roundel.Team(2) as team:
        assert failure_of(team, stubborn).rank == 0
        with pytest.raises(roundel.RoundelError, match=r"has not let go of ranks? .*1"):
            team.run(print)
        assert repr(team).endswith("1 still in a failed run>")
        monkeypatch.undo()
        (tmp_path / "go").touch()
        assert team.run(lambda comm: comm.allreduce(1)) == [2, 2]


def test_after_a_death_it_needs_a_restart():
    def dies(comm):
        comm.barrier() if comm.rank == 0 else os.kill(os.getpid(), signal.SIGKILL)

    with roundel.Team(2) as team:
        pids = team.run(lambda comm: comm.state.setdefault("pid", os.getpid()))
        assert str(failure_of(team, dies)) == "rank 1 was killed by SIGKILL"
        assert not any(map(processes.process, pids))
        for _ in range(2):
            error = failure_of(team, print)
            assert error.rank == 1 and "can't run until restart()" in str(error)
        assert repr(team) == "<Team of 2 ranks: rank 1 was killed by SIGKILL; needs restart()>"
        team.restart()
        assert team.run(lambda comm: (comm.state, comm.allreduce(1))) == [({}, 2)] * 2
        os.kill(team.run(lambda comm: os.getppid())[0], signal.SIGKILL)
        while "idle" in repr(team):
            time.sleep(0.01)
        with pytest.raises(roundel.RoundelError, match="parent process was killed"):
            team.run(print)
    assert repr(team) == "<Team of 2 ranks: closed>"
    with pytest.raises(ValueError, match="closed"):
        team.run(print)


def test_a_dropped_team_leaves_nothing_and_loses_no_file(tmp_path):
    def main(comm):
        import subprocess

        comm.state["log"] = open(tmp_path / f"log{comm.rank}", "w")  # noqa: SIM115
        comm.state["log"].write("kept")
        return os.getpid(), os.getppid(), subprocess.Popen(["sleep", "600"]).pid

    gc.collect()
    before = os.listdir("/proc/self/fd")
    with ThreadPoolExecutor(1) as threads:  # a team outlives the thread that made it
        team = threads.submit(roundel.Team, 2).result()
    pids = sum(team.run(main), ())
    del team
    assert not any(map(processes.process, pids))
    assert len(os.listdir("/proc/self/fd")) == len(before)
    assert [(tmp_path / f"log{rank}").read_text() for rank in range(2)] == ["kept"] * 2


INTERRUPTED = """
    def stuck(comm):
        # On a busy machine, the owner's interrupt may come long after the terminal's.
        sys.modules["roundel.launch.start.member"]._SAME_INTERRUPT = 30
        try:
            comm.barrier()
            os.write(1, b"ready\\n")
            time.sleep(600) if comm.rank else comm.barrier()
        finally:
            time.sleep(0.1)
            comm.state["cleaned"] = True

    team = roundel.Team(2)
    for wait in (lambda: team.run(stuck), lambda: (os.write(1, b"idle\\n"), time.sleep(600))):
        try:
            wait()
        except KeyboardInterrupt:
            print(team.run(lambda comm: int(comm.allreduce(+comm.state["cleaned"]))), flush=True)
"""


@pytest.mark.parametrize("send", [os.killpg, os.kill], ids=["terminal", "owner only"])
@pytest.mark.slow
def test_ctrl_c_ends_a_run_and_spares_an_idle_team(jobs, send):
    job = jobs.start(sys.executable, jobs.script(INTERRUPTED))
    read_until(job.stdout, "ready\n", 2)
    send(job.pid, signal.SIGINT)
    assert read_until(job.stdout, "idle\n") == "[2, 2]\nidle\n"
    send(job.pid, signal.SIGINT)
    done = finish(job)
    assert (done.returncode, done.stdout, done.stderr) == (0, "[2, 2]\n", "")
    assert jobs.leftovers(0) == []


@pytest.mark.slow
def test_an_owner_that_ends_during_a_daemon_threads_run(jobs):
    script = jobs.script("""
        import threading
        team = roundel.Team(2)
        threading.Thread(target=team.run, args=(lambda comm: time.sleep(600),), daemon=True).start()
        while repr(team) != "<Team of 2 ranks: running>":
            time.sleep(0.01)
    """)
    done = jobs.run(sys.executable, script)
    assert (done.returncode, done.stderr, jobs.leftovers()) == (0, "", [])


@pytest.mark.slow
def test_killing_the_owner_leaves_nothing(jobs):
    job = jobs.start(sys.executable, jobs.script(INTERRUPTED))
    read_until(job.stdout, "ready\n", 2)
    job.kill()
    assert jobs.leftovers() == []


@pytest.mark.thorough
def test_an_interrupt_at_any_moment_leaves_a_team_that_works(jobs):
    script = jobs.script("""
        import random
        import numpy as np

        def work(comm, k):
            total = comm.nonblocking.allreduce(np.full(20_000, k))
            return int(comm.bcast(np.array([k]))[0] + total.wait()[-1])

        random.seed(1)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with roundel.Team(2) as team:
            for k in range(0, 300_000, 1000):
                assert team.run(work, (k,)) == [3 * k] * 2
                try:
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3))
                    for k in range(k, k + 50):
                        assert team.run(work, (k,)) == [3 * k] * 2
                    time.sleep(1)
                except KeyboardInterrupt:
                    pass
        print("done")
    """)
    assert sorted_lines(jobs.run(sys.executable, script)) == ["done"]


def test_bad_arguments(team):
    with pytest.raises(ValueError, match="at most 1024"):
        roundel.Team(10**9)
    with pytest.raises(ValueError, match="positive"):
        roundel.Team(2, timeout=0)
    with pytest.raises(TypeError, match=r"args=\(x,\)"):
        team.run(print, np.zeros(3))
    with pytest.raises(TypeError, match="can't be sent"):
        team.run(print, (threading.Lock(),))
    with pytest.raises(TypeError, match="belongs to the process"):
        pickle.dumps(team)


def test_a_class_that_comes_back_does_not_replace_the_original():
    rate = 0.1

    class Model:
        calls = 0

        def step(self):
            return rate

    class Diverged(Exception):
        calls = 0

    def fit(comm):
        Model.calls = 10 + comm.rank
        assert type(comm.objects.bcast(Model())) is Model and Model.calls == 10 + comm.rank
        return Model()

    def fail(comm):
        Diverged.calls = 1
        raise Diverged

    with roundel.Team(2) as team:
        assert [type(model) for model in team.run(fit)] == [Model, Model]
        assert type(failure_of(team, fail).__cause__) is Diverged
        rate = 0.5
        assert (Model().step(), Model.calls, Diverged.calls) == (0.5, 0, 0)
        assert team.run(lambda comm: (Model().step(), Model.calls)) == [(0.5, 0)] * 2


def test_a_ranks_own_class_is_not_replaced_by_an_argument():
    def make(comm):
        class Model:
            steps = 0

        comm.state["model"] = Model()
        return Model()

    with roundel.Team(2) as team:
        snapshot = team.run(make)[0]
        team.run(lambda comm: setattr(type(comm.state["model"]), "steps", 50))
        found = team.run(lambda comm, old: (comm.state["model"].steps, old.steps), (snapshot,))
    assert found == [(50, 50), (50, 0)]


def test_a_request_that_a_failed_run_has_dropped_says_so_on_every_rank():
    def wait(comm):
        with pytest.raises(roundel.RankFailedError, match="interrupted by the failure of a run"):
            comm.state["request"].wait()

    with roundel.Team(2) as team:
        team.run(lambda comm: comm.state.update(request=comm.nonblocking.recv()))
        assert failure_of(team, lambda comm: 1 / comm.rank).rank == 0
        team.run(wait)
