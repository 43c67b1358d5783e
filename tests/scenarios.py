"""Jobs that go wrong on purpose. Each gets ranks of its own, and several run at once."""

import gc
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import roundel

MODES = ("blocking", "nonblocking", "persistent")
PROMPT = 10
"""Seconds. Far above what is promised, so that a loaded machine passes."""
_LIMIT = 90


def run(fn, ranks, *args, **options):
    """`roundel.run` with a limit on the whole job."""
    __tracebackhide__ = True
    return roundel.run(_limited, ranks, (fn, *args), **options)


def run_each(fn, ranks, cases, **options):
    """Run `fn(comm, *case)` as a job for each case, and list their results."""
    __tracebackhide__ = True
    with ThreadPoolExecutor(6) as threads:
        return list(threads.map(lambda case: run(fn, ranks, *case, **options), cases))


def _limited(comm, fn, *args):
    signal.alarm(_LIMIT)
    return fn(comm, *args)


def survivors_of(results, *dead):
    """The results of a job with `keep_going`, in which exactly the ranks `dead` may fail."""
    __tracebackhide__ = True
    for rank, result in enumerate(results):
        if isinstance(result, roundel.RankFailedError) and rank not in dead:
            raise result
        assert isinstance(result, roundel.RankFailedError) == (rank in dead)
    return [result for rank, result in enumerate(results) if rank not in dead]


def call(comm, mode, name, *args, **options):
    """The result of a collective in any mode."""
    if mode == "blocking":
        return getattr(comm, name)(*args, **options)
    request = getattr(getattr(comm, mode), name)(*args, **options)
    return (request.start() if mode == "persistent" else request).wait()


@contextmanager
def raises(kind, *words):
    """As `pytest.raises`, which ranks would be slow to import. The error must come promptly."""
    caught, began = SimpleNamespace(), time.monotonic()
    try:
        yield caught
    except kind as error:
        caught.error = error
        assert all(word in str(error) for word in words), f"{words} are not all in: {error}"
        assert time.monotonic() - began < PROMPT, f"{error!r} came late"
    else:
        raise AssertionError(f"no {kind} was raised")


def job_of(comm):
    return comm._group.job


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def hear_from_all(comm, rank):
    """Hold `rank` until the others have left their earlier calls, which its death could fail."""
    if comm.rank != rank:
        comm.send(b"", rank)
    else:
        for other in set(range(comm.size)) - {rank}:
            comm.recv(bytearray(), other)


def until(condition):
    deadline = time.monotonic() + _LIMIT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def meet(folder, comm):
    """A barrier that makes no call, and so has no time limit and leaves no trace."""
    folder.mkdir(exist_ok=True)
    (folder / str(comm.rank)).touch()
    until(lambda: len(os.listdir(folder)) == comm.size)


def is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"


def kilobytes(field):
    """A figure from this process's status, such as RssAnon."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def growth(step, warm_up, times):
    """Kilobytes that this process grows by over so many further steps."""
    for index in range(warm_up + times):
        if index == warm_up:
            gc.collect()
            before = kilobytes("RssAnon") + kilobytes("RssShmem")
        step(index)
    gc.collect()
    return kilobytes("RssAnon") + kilobytes("RssShmem") - before
