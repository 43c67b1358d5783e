"""`MPICommExecutor`: one rank submits tasks, and the other ranks of a communicator run them."""

from __future__ import annotations

import concurrent.futures
import itertools
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    ALL_COMPLETED,
    FIRST_COMPLETED,
    FIRST_EXCEPTION,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    InvalidStateError,
    TimeoutError,
    as_completed,
    wait,
)
from functools import partial
from typing import Any

from roundel import MPI
from roundel.compat.mpi4py.base.errors import unsupported

__all__ = [
    "ALL_COMPLETED",
    "FIRST_COMPLETED",
    "FIRST_EXCEPTION",
    "BrokenExecutor",
    "CancelledError",
    "Executor",
    "Future",
    "InvalidStateError",
    "MPICommExecutor",
    "MPIPoolExecutor",
    "TimeoutError",
    "as_completed",
    "wait",
]


class MPIPoolExecutor(Executor):
    def __init__(self, *args: object, **kwargs: object) -> None:
        unsupported("spawning, which MPIPoolExecutor needs and MPICommExecutor doesn't")


class _Dispatcher(concurrent.futures.ThreadPoolExecutor):
    """Each task's thread lends it to an idle rank. With no other rank, it runs the task itself."""

    def __init__(self, comm: MPI.Comm, workers: list[int]) -> None:
        self.num_workers = len(workers) or 1
        super().__init__(self.num_workers)
        self._comm, self._workers = comm, workers
        self._idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        for worker in workers:
            self._idle.put(worker)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        task = partial(fn, *args, **kwargs)
        return super().submit(self._lend, task) if self._workers else super().submit(task)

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
        """The results come in order, which `unordered` allows too."""
        if chunksize < 1:
            raise ValueError(f"chunksize must be 1 or more, not {chunksize}")
        calls = iter(iterable)
        chunks = iter(lambda: list(itertools.islice(calls, chunksize)), [])
        return itertools.chain.from_iterable(
            super().map(partial(_run, fn), chunks, timeout=timeout)
        )

    def _lend(self, task: Callable[[], Any]) -> Any:
        pickled, worker = MPI.pickle.dumps(task), self._idle.get()
        try:
            self._comm.send(pickled, worker)
            succeeded, outcome = self._comm.recv(source=worker)
        finally:
            self._idle.put(worker)
        if not succeeded:
            raise outcome
        return outcome


def _run(fn: Callable[..., Any], chunk: list[Any]) -> list[Any]:
    return list(itertools.starmap(fn, chunk))


def _serve(comm: MPI.Comm, root: int) -> None:
    while (pickled := comm.recv(source=root)) is not None:
        try:
            answer = MPI.pickle.dumps((True, MPI.pickle.loads(pickled)()))
        except Exception as failure:
            answer = MPI.pickle.dumps((False, failure))
        comm.Send(answer, root)


class MPICommExecutor:
    """A context that gives the root an executor, and the other ranks None once it has finished."""

    def __init__(self, comm: MPI.Intracomm | None = None, root: int = 0, **kwargs: Any) -> None:
        self._comm, self._root = MPI.COMM_WORLD if comm is None else comm, root
        if self._comm.Is_inter() or not 0 <= root < self._comm.size:
            raise ValueError(f"root {root} is not a rank of an intra-communicator")
        self._executor: _Dispatcher | None = None

    def __enter__(self) -> Executor | None:
        self._private = comm = self._comm.Dup()
        if comm.rank == self._root:
            self._executor = _Dispatcher(comm, [r for r in range(comm.size) if r != self._root])
        else:
            _serve(comm, self._root)
        return self._executor

    def __exit__(self, *exception: object) -> None:
        if self._executor is not None:
            self._executor.shutdown()
            for worker in self._executor._workers:
                self._private.send(None, worker)
        self._private.Free()
