"""Rank 0 hands out tasks of uneven length to whichever rank is free.

    roundel run -n 4 examples/task_farm.py

A task is to list the primes in a range. Its number is the tag of the task and of its answer, and a
receive with no `out` takes an answer of any length.
"""

import math
import sys

import numpy as np

import roundel

LIMIT = 5_000_000
PRIMES_BELOW_LIMIT = 348_513
TASKS = 40


def primes_between(start, stop):
    is_prime = np.ones(stop - start, bool)
    for factor in range(2, math.isqrt(stop) + 1):
        is_prime[max(factor * factor - start, -start % factor) :: factor] = False
    return np.flatnonzero(is_prime) + start


def work(comm):
    while (task := comm.probe(0)).shape != (0,):
        comm.send(primes_between(*comm.recv(source=0)), 0, tag=task.tag)
    comm.recv(source=0)


def hand_out(comm, tasks):
    answers, free = {}, list(range(1, comm.size))
    for number, task in enumerate(tasks):
        comm.send(task, free.pop() if free else collect(comm, answers), tag=number)
    while len(answers) < len(tasks):
        collect(comm, answers)
    for worker in range(1, comm.size):
        comm.send([], worker)
    return [answers[number] for number in range(len(tasks))]


def collect(comm, answers):
    """Take the next answer, and give the rank that is free again."""
    request = comm.nonblocking.recv()
    answer = request.wait()
    answers[request.tag] = answer
    return request.source


def main(comm):
    if comm.size < 2:
        sys.exit("A farm needs two or more ranks.")
    if comm.rank:
        return work(comm)
    edges = np.geomspace(2, LIMIT, TASKS + 1).round().astype(int)
    primes = np.concatenate(hand_out(comm, np.column_stack([edges[:-1], edges[1:]])))
    assert len(primes) == PRIMES_BELOW_LIMIT
    np.testing.assert_array_equal(primes, primes_between(2, LIMIT))
    print(f"{comm.size - 1} workers found the {len(primes):,} primes below {LIMIT:,}")


if __name__ == "__main__":
    main(roundel.world())
