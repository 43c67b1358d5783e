"""The executors of `mpi4py.futures`."""

from __future__ import annotations

import concurrent.futures
import itertools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from functools import partial
from typing import Any, Self

from ....errors import summary
from ....host import cpu
from ..base.constants import UNDEFINED
from ..communicators.comms import COMM_SELF, COMM_WORLD, Intracomm
from ..messages.pickling import pickle
from . import worker, workers
from .workers import Workers

lent: list[Workers | None] = []
"""Under `-m mpi4py.futures`, the ranks that all executors share; None if there is only this one."""


class RemoteTraceback(Exception):
    """The text of a worker's traceback, as the cause of its exception."""


class MPIPoolExecutor(Executor):
    """Each running task has a thread here, which waits for its worker."""

    Future = Future
    _runs_here = False

    def __init__(
        self,
        max_workers: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        **kwargs: Any,
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError(f"max_workers must be 1 or more, not {max_workers}")
        if initializer is not None and not callable(initializer):
            raise TypeError(f"initializer must be a function, not {initializer!r}")
        if kwargs.get("python_exe", sys.executable) != sys.executable:
            raise ValueError("the stand-in's workers run this Python, so python_exe can't differ")
        self._count, self._options = max_workers, kwargs
        self._initializer = partial(initializer or int, *initargs, **kwargs.get("initkwargs", {}))
        self._given = [*lent]
        self._workers: Workers | None = None
        self._threads: concurrent.futures.ThreadPoolExecutor | None = None
        self._lock = threading.RLock()
        self._is_shut = False
        self._failures: list[BaseException] = []

    @property
    def num_workers(self) -> int:
        if self._failures or self._is_shut:
            return 0
        self.bootup()
        return self._count or 0

    def bootup(self, wait: bool = True) -> Self:
        with self._lock:
            if self._is_shut:
                raise RuntimeError("this executor has been shut down")
            if self._threads is None:
                self._threads = self._start()
        return self

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            if self._failures:
                raise _broken(self._failures[0])
            self.bootup()
            assert self._threads is not None
            task = partial(fn, *args, **kwargs)
            return self._threads.submit(_lend, self._workers, task, self._failures)

    def map(
        self, fn: Callable[..., Any], *iterables: Iterable[Any], **options: Any
    ) -> Iterator[Any]:
        return self.starmap(fn, zip(*iterables, strict=False), **options)

    def starmap(
        self,
        fn: Callable[..., Any],
        iterable: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        unordered: bool = False,
    ) -> Iterator[Any]:
        if chunksize < 1 or (buffersize is not None and buffersize < 1):
            raise ValueError("chunksize and buffersize must be 1 or more")
        calls, deadline = iter(iterable), None if timeout is None else time.monotonic() + timeout
        chunks = iter(lambda: list(itertools.islice(calls, chunksize)), [])
        futures = (self.submit(run_each, fn, chunk) for chunk in chunks)
        return _results(deque(itertools.islice(futures, buffersize)), futures, deadline, unordered)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_shut, threads = True, self._threads
        if threads:
            threads.shutdown(wait, cancel_futures=cancel_futures)
        if wait and self._workers and not self._given:  # else they end with the last task
            self._workers.dismiss()
        if wait:
            self._workers = None

    def _start(self) -> concurrent.futures.ThreadPoolExecutor:
        if getattr(worker.here, "is_importing", False):
            raise RuntimeError(
                "the main module starts an executor as a worker imports it.\n"
                'Put that part of the program under: if __name__ == "__main__":'
            )
        wanted = os.environ.get("MPI4PY_FUTURES_MAX_WORKERS")
        self._count = self._count or int(wanted or 0) or cpu.usable_cores()
        if self._runs_here or self._given == [None]:
            self._count = self._count if self._runs_here else 1
            begin = partial(_begin_thread, self._initializer)
            return concurrent.futures.ThreadPoolExecutor(self._count, initializer=begin)
        setup = pickle.dumps(self._setup())
        self._workers = self._given[0] if self._given else workers.Started(self._count)
        assert self._workers is not None
        self._count = len(self._workers.links)
        try:
            for answer in self._workers.ask_all(setup):
                _outcome(answer)
        except (Exception, SystemExit) as error:
            self._failures.append(error)
        return concurrent.futures.ThreadPoolExecutor(self._count)

    def _setup(self) -> worker.Setup:
        options, main = self._options, sys.modules["__main__"]
        file, spec = getattr(main, "__file__", None), getattr(main, "__spec__", None)
        imports = options.get("main", True) and file and os.path.exists(file)
        if imports:
            sys.modules[worker.MAIN] = main  # for the classes in their results
        return worker.Setup(
            (spec.name if spec else "", os.path.abspath(file or "")) if imports else None,
            [*sys.path, *options.get("path", ())],
            options.get("wdir"),
            dict(options.get("env", ())),
            pickle.dumps(dict(options.get("globals", ()))),
            pickle.dumps(self._initializer),
        )


class ProcessPoolExecutor(MPIPoolExecutor):
    pass


class ThreadPoolExecutor(MPIPoolExecutor):
    _runs_here = True


class MPICommExecutor:
    """A context that gives the root an executor, and the other ranks None once it has finished."""

    def __init__(self, comm: Intracomm | None = COMM_WORLD, root: int = 0, **kwargs: Any) -> None:
        self._comm, self._root = COMM_WORLD if comm is None else comm, root
        self._options = {**kwargs, "main": False}
        if self._comm.Is_inter() or not 0 <= root < self._comm.size:
            raise ValueError(f"root {root} is not a rank of an intra-communicator")
        self._executor: MPIPoolExecutor | None = None

    def __enter__(self) -> MPIPoolExecutor | None:
        self._given = [*lent]
        is_shared = bool(lent) and self._comm == COMM_WORLD  # its other ranks serve already
        self._private = None if is_shared else Intracomm(self._comm).Dup()
        if self._private:
            self._given = [hire(self._private, self._root)]
        if is_shared or self._comm.rank == self._root:
            self._executor = MPIPoolExecutor(**{**self._options, "main": is_shared})
            self._executor._given = self._given
        return self._executor

    def __exit__(self, *exception: object) -> None:
        executor, self._executor = self._executor, None
        if executor:
            executor.shutdown()
        if self._private:
            if hired := self._given[0]:
                hired.dismiss()
            self._private.Free()


def hire(comm: Intracomm, root: int) -> Workers | None:
    """The root gets the other ranks as workers, if there are any. Those return once dismissed."""
    among = comm.Split(UNDEFINED if comm.rank == root else 0)
    if not among:
        return workers.of_ranks(comm, root) if comm.size > 1 else None
    worker.serve(among, partial(comm.recv, source=root), partial(comm.send, dest=root))
    among.Free()
    return None


def get_comm_workers() -> Intracomm:
    if not hasattr(worker.here, "comm"):
        raise RuntimeError("only a task or an initializer has a communicator of the workers")
    comm: Intracomm = worker.here.comm
    return comm


def run_each(fn: Callable[..., Any], chunk: list[Any]) -> list[Any]:
    return list(itertools.starmap(fn, chunk))


def _begin_thread(initializer: Callable[[], object]) -> None:
    worker.here.comm = COMM_SELF
    initializer()


def _lend(crew: Workers | None, task: Callable[[], Any], failures: list[BaseException]) -> Any:
    if failures:
        raise _broken(failures[0])
    if crew is None:
        return task()
    try:
        answer = crew.ask_one(pickle.dumps(task))
    except BrokenExecutor as error:
        failures.append(error)
        raise
    return _outcome(answer)


def _outcome(answer: bytes) -> Any:
    value, traceback = pickle.loads(answer)
    if traceback is not None:
        raise value from RemoteTraceback(f"\n{traceback}")
    return value


def _broken(cause: BaseException) -> BrokenExecutor:
    error = BrokenExecutor(f"this executor can run no more tasks, after {summary(cause)}")
    error.__cause__ = cause
    return error


def _results(
    pending: deque[Future[Any]],
    more: Iterator[Future[Any]],
    deadline: float | None,
    unordered: bool,
) -> Iterator[Any]:
    try:
        while pending:
            left = None if deadline is None else max(deadline - time.monotonic(), 0)
            done = [pending[0]]
            if unordered and not (done := [*wait(pending, left, FIRST_COMPLETED).done]):
                raise TimeoutError
            for future in done:
                values = future.result(left)
                pending.remove(future)
                pending.extend(itertools.islice(more, 1))
                yield from values
    finally:
        for future in pending:
            future.cancel()
