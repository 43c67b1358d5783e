"""Measure how soon errors come and what a job uses.

python benchmarks/resources.py [--ranks 128]
"""

import argparse
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import figures
import numpy as np

import roundel

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from scenarios import MODES, call, die, growth, kilobytes

REPEATS = 3


def mismatch(comm):
    comm.allreduce(np.ones(1 + (comm.rank == 1)))


def silent_mismatch(comm):
    comm.bcast(np.ones(1), root=(comm.rank + 1) % comm.size)


def deadlock(comm):
    comm.recv(np.ones(1), (comm.rank + 1) % comm.size)


def deadlock_beside_idle_threads(comm):
    with ThreadPoolExecutor(2) as pool:
        pool.submit(int).result()
        deadlock(comm)


def exception(comm):
    if comm.rank == 1:
        raise LookupError
    comm.barrier()


def kill(comm):
    die() if comm.rank == 1 else comm.barrier()


def kill_behind_shrink(comm):
    with suppress(roundel.RankFailedError):
        die() if comm.rank == 1 else comm.recv(np.ones(1), comm.rank - 1 if comm.rank else 1)
    raise roundel.RoundelError(comm.shrink())


def ctrl_c(comm):
    if comm.rank == 0:
        threading.Timer(0.01, os.kill, [os.getpid(), signal.SIGINT]).start()
    time.sleep(0.5) if comm.rank == 1 else comm.barrier()


def time_to_error(comm, mistake):
    comm.allreduce(1), comm.bcast(1), comm.barrier()
    began = time.monotonic()
    try:
        mistake(comm)
    except (roundel.RoundelError, KeyboardInterrupt):
        return time.monotonic() - began


def promptness(mistake):
    runs = [roundel.run(time_to_error, 4, (mistake,), keep_going=True) for _ in range(REPEATS)]
    return f"{max(each for run in runs for each in run if isinstance(each, float)):.2f} s"


def waiting(comm, modes):
    shares = []
    for mode in modes:
        call(comm, mode, "barrier")
        began, used = time.monotonic(), time.process_time()
        time.sleep(2 * (comm.rank == 0))
        call(comm, mode, "barrier")
        shares.append((time.process_time() - used) / (time.monotonic() - began))
    return max(shares) * (comm.rank > 0)


def shared_memory(comm):
    x = np.ones((comm.size, 64 * 1024), np.uint8)
    for _ in range(3):
        comm.alltoall(x)
    return kilobytes("RssShmem")


def growths(comm):
    x = np.ones(2)

    def communicator(_):
        with comm.dup() as inner:
            inner.allreduce(x)

    return [
        growth(lambda _: comm.allreduce(x), 10_000, 1_000_000),
        growth(lambda i: comm.allreduce(np.ones((1, 1 + i % 110, 1 + i // 110))), 2000, 10_000),
        growth(communicator, 1000, 10_000),
    ]


def rows(many):
    for text, mistake in [
        ("`MismatchError`", mismatch),
        ("`MismatchError`, when no rank sends anything", silent_mismatch),
        ("`DeadlockError`", deadlock),
        ("The same, beside a pool's idle threads", deadlock_beside_idle_threads),
        ("`RankFailedError` after an exception", exception),
        ("`RankFailedError` after SIGKILL", kill),
        ("The same and `shrink()`, for ranks that wait for a survivor", kill_behind_shrink),
        ("`KeyboardInterrupt` in a blocked call", ctrl_c),
    ]:
        yield text, promptness(mistake)
    for ranks, modes in [(2, MODES), (many, MODES[:1])]:
        share = max(roundel.run(waiting, ranks, (modes,)))
        yield f"Share of a core in a wait of 2 s, {ranks} ranks", f"{share:.1%}"
    most = max(roundel.run(shared_memory, many)) / 1024
    yield f"Resident shared memory, {many} ranks, alltoall of 64 KiB blocks", f"{most:.1f} MiB"
    names = "a million calls", "10,000 shapes", "10,000 communicators made and closed"
    for name, *grown in zip(names, *roundel.run(growths, 2), strict=True):
        yield f"Growth over {name}", f"{max(grown):,} KiB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, default=128, help="of the large jobs")
    figures.add_option(parser)
    args = parser.parse_args()
    figures.report(args.json, figures.table(["What", "Worst rank"], rows(args.ranks)))
