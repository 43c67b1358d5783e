"""Run random programs among threads, signals, stops and kills, and check every result.

    python scripts/soak.py --seconds 20
    python scripts/soak.py --kills 1000

Each job follows from its seed, though its timing doesn't. Most have `keep_going`: their survivors
shrink and go on until every victim is dead. In the rest, the first death must end the job.
"""

import argparse
import ctypes
import faulthandler
import io
import itertools
import random
import signal
import struct
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from tqdm import tqdm

import roundel
from roundel.runtime.supervisor import Supervisor

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from oracle import MODES, Trial, compose

COLLECTIVES = (
    *("alltoall", "alltoallv", "allgather", "allgatherv", "reduce_scatter", "reduce_scatterv"),
    *("allreduce", "reduce", "scan", "exscan", "gather", "gatherv", "scatter", "scatterv"),
    *("bcast", "barrier"),
)
ROWS = 0, 1, 3, 100, 1500, 5000, 40_000
HANG = 60
"""Seconds after which a job counts as hung. Its ranks then print their stacks."""


def signal_after(seconds, signum):
    """Have the kernel send this process a signal, wherever it is by then."""
    library, timer = ctypes.CDLL("librt.so.1"), ctypes.c_void_p()
    event = struct.pack("Pii", 0, signum, 0).ljust(64, b"\0")
    whole, nanoseconds = divmod(int(seconds * 1e9) + 1, 10**9)
    when = struct.pack("4l", 0, 0, whole, nanoseconds)
    assert library.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)) == 0
    assert library.timer_settime(timer, 0, when, None) == 0


def collective(comm, shared):
    Trial(
        comm,
        shared.choice(COLLECTIVES),
        shared.choice(ROWS),
        op=shared.choice([np.add, np.add, np.maximum, compose]),
        root=shared.randrange(comm.size),
        in_place=shared.random() < 0.3,
    ).run(shared.choice(MODES), rounds=shared.choice([1, 1, 3]))


def several_at_once(comm, shared):
    """On shared arrays, with waits that time out."""
    requests = []
    for index in range(shared.randint(1, 4)):
        x = comm.empty(shared.choice(ROWS) * 4, np.int64)
        x[:] = index + comm.rank
        requests.append(comm.nonblocking.allreduce(x))
    with suppress(TimeoutError):
        requests[-1].wait(shared.random() / 1000)
    x[:] = -1  # the array is ours again either way
    for index, result in enumerate(roundel.wait_all(requests)):
        assert np.all(result == index * comm.size + sum(range(comm.size)))


def in_parts(comm, shared):
    with comm.split(comm.rank % 2) as part:
        collective(part, random.Random(shared.random()))


def round_the_ring(comm, shared):
    rows, left, right = shared.choice(ROWS), (comm.rank - 1) % comm.size, comm.rank + 1
    out = comm.sendrecv(np.full(rows, comm.rank), right % comm.size, np.full(rows, -1), left)
    assert np.all(out == left)


def a_deadlock(comm, shared):
    """It must be found whatever threads and handlers the ranks have."""
    try:
        comm.recv(np.zeros(1), (comm.rank + 1) % comm.size, tag=1)
    except roundel.DeadlockError:
        return
    raise AssertionError("a message came that nobody sent")


def no_deadlock(comm, shared):
    """The ranks wait in a ring, for longer than finding a deadlock takes, until a thread helps."""

    def help():
        time.sleep(1.2)
        with suppress(roundel.RankFailedError):
            comm.send(np.ones(1), 1 % comm.size, tag=2)

    with ThreadPoolExecutor(1) as pool:
        if comm.rank == 0:
            pool.submit(help)
        token = comm.recv(np.zeros(1), (comm.rank - 1) % comm.size, tag=2)
    if comm.rank:
        comm.send(token, (comm.rank + 1) % comm.size, tag=2)
    assert token == 1


def an_interrupted_receive(comm, shared):
    """A handler raises in the wait. The message comes later, and must not reach that array."""

    def interrupt(_, frame):
        if frame.f_code is Supervisor.wait.__code__:
            raise InterruptedError
        signal_after(0.02, signal.SIGUSR1)

    rows, left = shared.choice(ROWS), (comm.rank - 1) % comm.size
    out = np.full(rows, -1)
    signal.signal(signal.SIGUSR1, interrupt)
    signal_after(0.1, signal.SIGUSR1)
    try:
        with suppress(InterruptedError):
            comm.recv(out, left, tag=3)
    finally:
        signal.signal(signal.SIGUSR1, lambda *_: None)
    comm.barrier()
    sent = comm.nonblocking.send(np.full(rows, comm.rank), (comm.rank + 1) % comm.size, tag=3)
    assert np.all(comm.recv(source=left, tag=3) == left) and np.all(out == -1)
    sent.wait()


STEPS = {collective: 300, several_at_once: 50, in_parts: 10, round_the_ring: 10}
STEPS |= {a_deadlock: 3, no_deadlock: 3, an_interrupted_receive: 3}


def get_company(own):
    """Start some of what libraries leave behind. Gives a pool, or None."""
    if own.random() < 0.3:
        tqdm(file=io.StringIO())
    if own.random() < 0.3:
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    if own.random() < 0.3:
        signal.signal(signal.SIGALRM, lambda *_: np.ones(100).sum())
        signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
        return None  # a main thread that is woken all the time hides a deadlock in another
    return ThreadPoolExecutor(2) if own.random() < 0.5 else None


def step(comm, shared, own, pool):
    """Gives the name of what it did."""
    if own.random() < 0.05:
        time.sleep(own.random() / 200)
    if own.random() < 0.01:
        for seconds in (0.01, 0.3, 10):  # the later ones in case the stop is late
            signal_after(seconds, signal.SIGCONT)
        signal_after(own.random() / 500, signal.SIGSTOP)
    [action] = shared.choices(list(STEPS), list(STEPS.values()))
    if pool and own.random() < 0.3 and action is not an_interrupted_receive:
        pool.submit(action, comm, shared).result()
    else:
        action(comm, shared)
    return action.__name__


def program(world, seed, victims):
    """`victims` gives, for each, the size of the communicator at which its fuse is lit."""
    faulthandler.dump_traceback_later(HANG)
    own, fuse = random.Random(f"{seed} {world.rank}"), victims.get(world.rank, 0)
    pool = get_company(own)
    comm, done, last_size = world, Counter(), world.size - len(victims)
    while True:
        shared = random.Random(f"{seed} {done['shrinks']}")
        quiet = shared.choice([0, 2, 10])
        try:
            for index in range(10) if comm.size == last_size else itertools.count():
                if comm.size <= fuse and index == quiet:
                    signal_after(own.random() ** 2 / 30, signal.SIGKILL)
                    fuse = 0
                done[step(comm, shared, own, pool)] += 1
            return comm.allgather(world.rank).tolist(), done
        except roundel.RankFailedError as error:
            assert error.rank in victims, error
        comm = comm.shrink()
        if comm.size < last_size:  # a rank that was no victim has failed, and `job` will say how
            return [], done
        done["shrinks"] += 1


def job(seed):
    """Run one job, check how it ended, and count what happened in it."""
    choose = random.Random(seed)
    size, keep_going = choose.randint(2, 12), choose.random() < 0.9
    doomed = choose.sample(range(size), max(1, size - choose.randint(1, 3)) if keep_going else 1)
    # Some are lit together, so that one dies while the others shrink.
    victims = {rank: size - index + choose.randint(0, 1) for index, rank in enumerate(doomed)}
    try:
        results = roundel.run(program, size, (seed, victims), keep_going=keep_going)
    except roundel.RankFailedError as error:
        if error.rank not in victims or "SIGKILL" not in str(error):
            raise
        return Counter(jobs=1, kills=1)
    assert keep_going, "the job outlived a death"
    survivors = [rank for rank in range(size) if rank not in victims]
    for rank, result in enumerate(results):
        if isinstance(result, Exception) and not (rank in victims and "SIGKILL" in str(result)):
            raise result
    for rank in survivors:
        assert results[rank][0] == survivors, f"rank {rank} is with {results[rank][0]}"
    return Counter(jobs=1, kills=len(victims)) + results[survivors[0]][1]


def hung(*_):
    raise TimeoutError(f"the job still ran after {HANG} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0, help="that of the first job")
    parser.add_argument("--kills", type=int, default=1000, help="stop after so many kills")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="or after this long")
    args = parser.parse_args()
    began, total = time.monotonic(), Counter()
    signal.signal(signal.SIGALRM, hung)
    for seed in itertools.count(args.seed):
        signal.alarm(HANG + 10)
        try:
            total += job(seed)
        except Exception as error:
            error.add_note(f"To run this job again: {sys.argv[0]} --seed {seed} --kills 1")
            raise
        if total["kills"] >= args.kills or time.monotonic() - began >= args.seconds:
            break
    counts = ", ".join(f"{name} {count}" for name, count in total.items())
    print(f"Seeds {args.seed} to {seed}: {counts} in {time.monotonic() - began:.0f} s. No fault.")


if __name__ == "__main__":
    main()
