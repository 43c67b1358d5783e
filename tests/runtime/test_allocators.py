"""Results reuse dropped memory, and `sharing()` gives NumPy the shared heap."""

import gc
import os
import resource
import signal
import sys
import threading

import numpy as np
import pytest
from jobs import ROUNDEL_RUN
from scenarios import MODES, call, job_of, kilobytes, run

MIB = 1 << 20


def is_shared(array):
    with open("/proc/self/maps") as maps:
        for line in maps:
            start, stop = (int(end, 16) for end in line.split()[0].split("-"))
            if start <= array.ctypes.data < stop:
                return line.split()[1].endswith("s")
    raise AssertionError("the array has no memory")


def in_a_fork(function):
    """Gives what lets the fork run `function`, and then returns its result."""
    gate, opener = os.pipe()
    if not (pid := os.fork()):
        os.read(gate, 1)
        os._exit(int(function()))

    def result():
        os.write(opener, b"x")
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    return result


def results(comm):
    x = np.full(10 * MIB, comm.rank + 1, np.float32)  # above what malloc ever keeps
    calls = [lambda mode=mode: call(comm, mode, "allreduce", x) for mode in MODES]
    calls += [lambda: comm.allgatherv(x[: len(x) // 2])]
    for make in calls:
        first = make()
        assert first.flags.owndata and first.base is None and not is_shared(first)
        kept, address = first.copy(), first.ctypes.data
        second = make()
        assert second.ctypes.data != address and np.array_equal(first, kept)
        del first, second
        gc.collect()
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        again = make()
        assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 2000
        assert np.array_equal(again, kept)
    wait = in_a_fork(lambda: again[0])
    again[0] = 77
    assert wait() == 1
    again.resize(30 * MIB, refcheck=False)
    assert again[1] == 1 and again[-1] == 0


def test_results_are_ordinary_arrays_in_reused_memory(ranks):
    ranks(2, results)


@pytest.mark.slow
def test_what_is_kept_of_results_is_bounded():
    def main(comm):
        x, before = np.ones(24 * MIB, np.uint8), kilobytes("RssAnon")
        held = [comm.allreduce(x) for _ in range(14)]
        assert kilobytes("RssAnon") - before > 300 * 1024
        del held
        return kilobytes("RssAnon") - before

    assert run(main, 1)[0] < 270 * 1024


def shares(comm):
    elsewhere = []
    with comm.sharing():
        x, small = np.arange(100_000.0) + comm.rank, np.ones(10)
        thread = threading.Thread(target=lambda: elsewhere.append(np.ones(100_000)))
        thread.start()
        thread.join()
        for length in (5000, 100_000, 5 * MIB):
            np.ones(length)
            assert not np.zeros(length).any()
        grown = np.fromiter(range(50_000), int)
        text = np.fromstring(" ".join(map(str, range(20_000))), sep=" ")
        objects = np.empty(10_000, object)
        with comm.sharing():
            pass
        assert is_shared(x) and is_shared(x * 2) and not is_shared(small)
    assert not is_shared(x * 2) and not is_shared(elsewhere[0])
    assert np.array_equal(grown, np.arange(50_000)) and np.array_equal(text, np.arange(20_000))
    assert set(objects) == {None}
    assert np.array_equal(comm.allreduce(x), 2 * np.arange(100_000) + 1)
    for length in (300_000, 60_000, 10):
        x.resize(length, refcheck=False)
        assert x[9] == 9 + comm.rank and is_shared(x) == (length > 10)


def test_sharing(ranks):
    ranks(2, shares)


def test_a_fork_keeps_its_shared_arrays_and_makes_private_ones():
    def main(comm):
        def look():
            return (x == 5).all() + 2 * (not is_shared(np.ones(50_000)))

        with comm.sharing():
            x = np.full(50_000, 5.0)
            wait = in_a_fork(look)
            x = None
            others = [np.ones(50_000) for _ in range(3)]
        return wait(), all(map(is_shared, others))

    assert run(main, 1) == [(3, True)]


@pytest.mark.slow
def test_dropped_shared_arrays_give_their_memory_back():
    def main(comm):
        def used():
            return os.fstat(job_of(comm).segment.fd).st_blocks * 512 // MIB

        with comm.sharing():
            untouched = np.zeros(1024 * MIB, np.uint8)
            assert is_shared(untouched) and used() < 8
            np.ones(300 * MIB, np.uint8)
        return used()

    assert run(main, 1)[0] < 8


@pytest.mark.slow
def test_a_whole_program_shares_until_the_heap_is_full(jobs):
    script = jobs.script("""
        import numpy as np
        from runtime.test_allocators import is_shared
        arrays = [np.empty(100 << 20, np.uint8) for _ in range(6)]
        print([is_shared(each) for each in arrays], roundel.world().allreduce(np.ones(9000)).sum())
    """)
    limit = "sh", "-c", 'ulimit -v 2000000 && exec "$@"', "sh"
    tests = os.path.dirname(os.path.dirname(__file__))
    done = jobs.run(
        *limit, *ROUNDEL_RUN, "-n", 2, "--share-arrays", script, env={"PYTHONPATH": tests}
    )
    assert done.stdout == f"{[True] * 4 + [False] * 2} 18000.0\n" * 2, done.stderr


def signalled_while_allocating(comm):
    """The signal comes at each point of the search for a gap in turn."""

    def handler(*_):
        raise TimeoutError("from the handler")

    def signal_at(frame, event, argument):
        nonlocal left
        if frame.f_code.co_qualname.startswith("_Gaps.") and (left := left - 1) == 0:
            signal.raise_signal(signal.SIGUSR1)

    signal.signal(signal.SIGUSR1, handler)
    kept = []
    for point in range(1, 21):
        left, heap = point, comm._group.job.heap
        with comm.sharing():
            with pytest.raises(TimeoutError, match="from the handler"):
                sys.setprofile(signal_at)
                kept.append(np.empty(MIB, "u1"))
                is_shared(kept[0])
            sys.setprofile(None)
            kept.append(np.empty(MIB, "u1"))
        gaps = heap._gaps
        assert {start for starts in gaps._by_size.values() for start in starts} == {*gaps._stops}
        assert gaps._sizes == sorted(gaps._by_size)
        if not gaps._stops:  # that was the only one
            gaps.add(32 * point * MIB, 32 * (point + 1) * MIB)


def test_an_error_of_a_signals_handler_is_not_lost_in_an_allocation():
    run(signalled_while_allocating, 1)
