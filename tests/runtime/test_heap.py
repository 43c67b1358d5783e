"""The arrays of `comm.empty`: where they lie, and how long they last."""

import os
import random
import sys
import time

import numpy as np
import pytest

LENGTH = 2**17


def address(array):
    return array.ctypes.data


def random_history(comm):
    choices, kept = random.Random(3), {}
    first = address(comm.empty(2**24, "u1"))
    for turn in range(1500):
        if kept and choices.random() < 0.45:
            mark, array = kept.pop(choices.choice([*kept]))
            assert np.all(array == mark)
        else:
            array = comm.empty(choices.choice([8192, 9000, 20_000, 70_000]), "u1")
            array[:] = turn % 251
            kept[turn] = turn % 251, array
    assert all(np.all(array == mark) for mark, array in kept.values())
    del array
    kept.clear()
    assert address(comm.empty(2**24, "u1")) == first, "the gaps have joined again"


def test_arrays_never_overlap_and_gaps_join(ranks):
    ranks(1, random_history)


def lines_run_by(call):
    lines = 0

    def count(frame, event, _):
        nonlocal lines
        lines += 1
        return count

    sys.settrace(count)
    try:
        call()
    finally:
        sys.settrace(None)
    return lines


def work_among_gaps(comm):
    work = []
    for gaps in 20, 2000:
        kept = [comm.empty(8192, "u1") for _ in range(2 * gaps)]
        del kept[::2]
        comm.empty(16_384, "u1")
        work.append(lines_run_by(lambda: comm.empty(16_384, "u1")))
        del kept
    return work


def test_gaps_that_are_too_short_cost_nothing(ranks):
    [(few, many)] = ranks(1, work_among_gaps)
    assert many < 1.5 * few


def fork_and_drop(comm, daemon):
    (go, tell), (hear, answer) = os.pipe(), os.pipe()
    array = comm.empty(LENGTH)
    array[:], place = 7, address(array)
    if (child := os.fork()) == 0:
        if daemon:
            if os.fork():
                os._exit(0)
            for fd in {*range(3, 1024)} - {go, answer}:
                os.closerange(fd, fd + 1)
        os.write(answer, b".")
        os.read(go, 1)
        os.write(answer, b"kept" if np.all(array == 7) else b"lost")
        os._exit(0)
    os.close(answer)
    os.read(hear, 1)
    if daemon:
        os.waitpid(child, 0)
    del array
    later = comm.empty(LENGTH)
    later[:], second = 8, address(later)
    del later
    assert address(comm.empty(LENGTH)) == second, "the fork never had this one"
    os.write(tell, b".")
    verdict = os.read(hear, 4)
    if not daemon:
        os.waitpid(child, 0)
    deadline = time.monotonic() + 30
    while address(comm.empty(LENGTH)) != place:
        assert time.monotonic() < deadline, "the pages outlast the fork"
        time.sleep(0.01)
    for fd in go, tell, hear:
        os.close(fd)
    return verdict


@pytest.mark.parametrize("daemon", [False, True])
def test_a_fork_keeps_an_array_that_its_rank_drops(ranks, daemon):
    assert ranks(1, fork_and_drop, daemon) == [b"kept"]
