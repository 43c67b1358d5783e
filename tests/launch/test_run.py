"""roundel.run"""

import asyncio
import gc
import os
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from jobs import sorted_lines
from scenarios import hear_from_all

import roundel


def failure_of(fn, ranks=2, **options):
    with pytest.raises(roundel.RankFailedError) as caught:
        roundel.run(fn, ranks=ranks, **options)
    return caught.value


def test_results_come_by_rank_and_closures_travel():
    offset = 100
    results = roundel.run(
        lambda comm, k: comm.allreduce(comm.rank) * k + offset + comm.rank, 3, (2,)
    )
    assert results == [106, 107, 108]


def test_large_arguments_and_results():
    x = np.arange(1 << 20)
    for rank, result in enumerate(roundel.run(lambda comm, x: x + comm.rank, ranks=2, args=(x,))):
        np.testing.assert_array_equal(result, x + rank)


def test_large_arrays_of_any_kind_travel_and_each_rank_has_its_own():
    plain = np.arange(1 << 18).reshape(512, -1)
    records = np.zeros(1 << 17, [("when", "M8[s]"), ("what", "f4")])
    records["what"] = np.arange(len(records))
    arrays = [plain, plain.T, plain[::2], plain[:64], plain.astype("M8[D]").T, records]
    arrays += [plain.astype(str), plain[:32].astype(object)]

    def main(comm, arrays):
        received = [array.copy() for array in arrays]
        comm.barrier()
        for array in arrays if comm.rank == 0 else ():
            array[...] = array[-1]
        comm.barrier()
        return received, arrays

    (received, _), (_, untouched) = roundel.run(main, 2, (arrays,))
    for array, *results in zip(arrays, received, untouched, strict=True):
        for result in results:
            np.testing.assert_array_equal(result, array, strict=True)
            assert result.flags.writeable and result.flags.aligned


def test_a_large_result_holds_no_descriptor_and_its_memory_goes_with_it():
    def mappings():
        return Path("/proc/self/maps").read_text().count("roundel-message")

    gc.collect()
    before = len(os.listdir("/proc/self/fd")), mappings()
    results = roundel.run(lambda comm: np.ones(1 << 18), 2)
    assert (len(os.listdir("/proc/self/fd")), mappings()) == (before[0], before[1] + 2)
    del results
    assert mappings() == before[1]


def test_ranks_are_fresh_and_see_the_callers_path_and_folder(tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("VALUE = 7")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "left_by_caller", True, raising=False)

    def look(comm):
        import only_here

        fresh = not hasattr(sys, "left_by_caller")
        return only_here.VALUE, os.getcwd(), fresh, roundel.world() is comm, sys.stdin.read()

    assert roundel.run(look, ranks=2) == [(7, str(tmp_path), True, True, "")] * 2


def test_ranks_draw_different_random_numbers():
    def draw(comm):
        import random

        return random.random(), np.random.rand()

    assert len({number for pair in roundel.run(draw, ranks=3) for number in pair}) == 6


def test_from_several_threads_at_once_leaving_no_descriptor():
    gc.collect()  # or an earlier test's file could close meanwhile
    before = os.listdir("/proc/self/fd")
    with ThreadPoolExecutor(2) as threads:
        sums = threads.map(lambda k: roundel.run(lambda c: c.allreduce(k), ranks=2), (1, 10))
        assert list(sums) == [[2, 2], [20, 20]]
    assert len(os.listdir("/proc/self/fd")) == len(before)


def test_prints_are_whole_lines_on_the_callers_streams(capsys):
    def talk(comm):
        print("größe", comm.rank, end="", flush=True)
        comm.barrier()
        print(" done")
        print("note", comm.rank, file=sys.stderr)

    roundel.run(talk, ranks=2)
    out, err = capsys.readouterr()
    assert sorted(out.splitlines()) == ["größe 0 done", "größe 1 done"]
    assert sorted(err.splitlines()) == ["note 0", "note 1"]


def test_nothing_that_a_rank_leaves_unflushed_is_lost(tmp_path, capsys):
    def main(comm):
        import ctypes

        if comm.rank == 0:
            sys.log = open(tmp_path / "log", "w")  # noqa: SIM115
            sys.log.write("kept")
        elif comm.rank == 1:
            ctypes.CDLL(None).printf(b"from C")
        else:
            print("from Python", end="")

    roundel.run(main, ranks=3)
    assert (tmp_path / "log").read_text() == "kept"
    assert sorted(capsys.readouterr().out.splitlines()) == ["from C", "from Python"]


def test_a_script_needs_no_guard_and_its_own_side_no_numpy(jobs):
    script = jobs.script("""
        class Point:
            def __init__(self, x):
                self.x = x
        print("top")
        points = roundel.run(lambda comm: Point(comm.rank), ranks=2)
        print([(type(p) is Point, p.x) for p in points], "numpy" in sys.modules)
    """)
    assert sorted_lines(jobs.run(sys.executable, script)) == ["[(True, 0), (True, 1)] False", "top"]


def test_code_that_a_rank_cannot_import_travels_as_a_copy(jobs):
    jobs.script("def size(comm): return comm.size", "plugins/hidden.py")
    jobs.script("def f(comm): return comm.rank\nprint(roundel.run(f, ranks=2))", "eager.py")
    script = jobs.script("""
        import eager, importlib.util
        spec = importlib.util.spec_from_file_location("hidden", "plugins/hidden.py")
        hidden = sys.modules["hidden"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(hidden)
        print(roundel.run(hidden.size, ranks=2))
    """)
    assert sorted_lines(jobs.run(sys.executable, script)) == ["[0, 1]", "[2, 2]"]


def test_a_caller_without_standard_streams(jobs):
    script = jobs.script("""
        os.closerange(0, 3)
        sys.stdin = sys.stdout = sys.stderr = None
        results = roundel.run(lambda comm: print("lost") or comm.allreduce(1), ranks=2)
        sys.exit(0 if results == [2, 2] else 9)
    """)
    assert jobs.run(sys.executable, script).returncode == 0


def test_the_first_cause_is_raised_with_its_traceback():
    def main(comm):
        if comm.rank == 2:
            raise KeyError("no such key")
        comm.barrier()

    error = failure_of(main, ranks=3)
    assert (error.rank, str(error)) == (2, "rank 2 raised KeyError: 'no such key'")
    assert type(error.__cause__) is KeyError
    text = "".join(traceback.format_exception(error.__cause__))
    assert 'raise KeyError("no such key")' in text
    assert "launch/rank.py" not in text


@pytest.mark.slow
@pytest.mark.parametrize("lasts", [False, True], ids=["run", "team"])
def test_a_first_cause_that_takes_longer_to_pickle_than_the_grace(lasts):
    class Heavy:
        def __getstate__(self):
            time.sleep(1.5)

    def main(comm):
        if comm.rank == 1:
            raise KeyError(Heavy())
        comm.barrier()

    with pytest.raises(roundel.RankFailedError) as caught, roundel.Team(2) as team:
        team.run(main) if lasts else roundel.run(main, 2)
    cause = caught.value.__cause__
    assert (caught.value.rank, type(cause), type(cause.args[0])) == (1, KeyError, Heavy)


def test_ranks_that_blame_each_other_give_the_earlier_failure():
    def main(comm):
        with comm.dup() as twin:
            if comm.rank == 0:
                twin.recv(None, 1)
        comm.barrier()

    error = failure_of(main, ranks=2)
    assert error.rank == 0
    assert str(error.__cause__).startswith("rank 1 closed the communicator, so recv(")


@pytest.mark.parametrize(
    ("end", "words"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "rank 1 was killed by SIGKILL"),
        (lambda: os._exit(0), "rank 1 exited with status 0"),
        (lambda: sys.exit(3), "rank 1 exited with status 3"),
        (lambda: None, "rank 1 left early"),
    ],
    ids=["killed", "os._exit", "sys.exit", "returns"],
)
def test_a_rank_that_goes_is_the_cause_and_not_its_peers(end, words):
    def main(comm):
        comm.barrier()
        if comm.rank == 1:
            return end()
        try:
            comm.barrier()
        except roundel.RankFailedError:
            raise ValueError("only a consequence") from None

    error = failure_of(main, ranks=3)
    assert error.rank == 1
    assert words in str(error)


def test_peers_may_clean_up_but_a_busy_one_is_ended(tmp_path):
    def main(comm):
        if comm.rank == 2:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        comm.barrier()
        pids = comm.allgather(os.getpid())
        hear_from_all(comm, 0)
        if comm.rank == 0:
            raise ValueError(pids[2])
        if comm.rank == 2:
            time.sleep(600)
        try:
            comm.barrier()
        finally:
            (tmp_path / "cleaned").touch()

    error = failure_of(main, ranks=3)
    assert error.rank == 0
    assert (tmp_path / "cleaned").exists()
    assert not os.path.exists(f"/proc/{error.__cause__}")


def test_keep_going_gives_each_rank_its_own_outcome():
    class Picky(Exception):
        def __init__(self, a, b):
            super().__init__(f"{a} and {b}")
            self.a, self.lock = a, threading.Lock()

    class Unloadable:
        def __reduce__(self):
            return int, ("not a number",)

    def main(comm):
        match comm.rank:
            case 0:
                raise Picky(1, 2)
            case 1:
                raise ValueError(threading.Lock())
            case 2:
                return threading.Lock()
            case 3:
                return Unloadable()
            case 4:
                os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(1.5)  # longer than ranks get without keep_going
        return "survived"

    *errors, last = roundel.run(main, ranks=6, keep_going=True)
    assert last == "survived"
    assert [error.rank for error in errors] == [0, 1, 2, 3, 4]
    picky, locked, unpicklable, unloadable, killed = (error.__cause__ for error in errors)
    assert (type(picky), str(picky), picky.a) == (Picky, "1 and 2", 1)
    assert type(locked) is ValueError
    assert "lock object" in str(locked)
    assert "returned can't be pickled" in str(unpicklable)
    assert "not a number" in str(unloadable)
    assert killed is None


def test_timeout_reaches_the_ranks():
    error = failure_of(lambda c: time.sleep(600) if c.rank else c.barrier(), timeout=0.1)
    assert (error.rank, type(error.__cause__)) == (0, TimeoutError)


def test_a_mismatch_that_only_shows_at_the_end_fails_the_job():
    def main(comm):
        try:
            comm.bcast(np.zeros(2, ["f4", "i4"][comm.rank]))
        except roundel.MismatchError:
            if comm.rank == 0:
                raise

    assert type(failure_of(main).__cause__) is roundel.MismatchError


@pytest.mark.slow
def test_a_nested_job_is_its_own_and_so_is_its_failure():
    def inner(comm):
        if comm.rank == 1:
            raise ValueError("inner")

    def outer(comm):
        if comm.rank == 0:
            assert roundel.run(lambda c: c.allreduce(1), ranks=3) == [3, 3, 3]
        assert comm.allreduce(1) == 2
        if comm.rank == 0:
            roundel.run(inner, ranks=2)

    error = failure_of(outer)
    assert (error.rank, str(error)) == (0, "rank 0 raised RankFailedError: " + str(error.__cause__))
    assert str(error.__cause__) == "rank 1 raised ValueError: inner"


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ({"ranks": 0}, ValueError, "at least 1"),
        ({"ranks": 2.0}, TypeError, "whole number"),
        ({"ranks": 10**9}, ValueError, "1024"),
        ({"timeout": -1}, ValueError, "positive"),
        ({"timeout": float("nan")}, ValueError, "positive"),
        ({"timeout": "3"}, TypeError, "seconds"),
        ({"fn": 3}, TypeError, "callable"),
        ({"fn": asyncio.sleep}, TypeError, "async function"),
        ({"args": np.zeros(3)}, TypeError, r"args=\(x,\)"),
        ({"args": (threading.Lock(),)}, TypeError, "can't be sent"),
    ],
)
def test_bad_arguments(arguments, kind, words):
    with pytest.raises(kind, match=words):
        roundel.run(**{"fn": print, "ranks": 2, **arguments})
