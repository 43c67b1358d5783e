"""The interface of `multiprocessing.Pool`, on an executor."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, Future
from typing import Any, Self

from roundel.compat.mpi4py.pools.executors import MPIPoolExecutor, ThreadPoolExecutor, run_each

from ..futures.util import collect, compose

__all__ = ["ApplyResult", "AsyncResult", "MapResult", "Pool", "ThreadPool"]

Function = Callable[..., Any]
_CHUNKS_PER_WORKER = 4


class AsyncResult:
    """It is ready once its callback has run."""

    def __init__(
        self,
        future: Future[Any],
        callback: Function | None = None,
        error_callback: Function | None = None,
    ) -> None:
        self.future, self._ready = future, threading.Event()

        def finish(_: object) -> None:
            try:
                if not future.cancelled() and future.exception() is None:
                    if callback:
                        callback(future.result())
                elif error_callback:
                    error_callback(CancelledError() if future.cancelled() else future.exception())
            finally:
                self._ready.set()

        future.add_done_callback(finish)

    def get(self, timeout: float | None = None) -> Any:
        if not self._ready.wait(timeout) or self.future.cancelled():  # as in mpi4py
            raise TimeoutError
        return self.future.result()

    def wait(self, timeout: float | None = None) -> None:
        self._ready.wait(timeout)

    def ready(self) -> bool:
        return self._ready.is_set()

    def successful(self) -> bool:
        if not self.ready():
            raise ValueError("this result is not ready")
        return not self.future.cancelled() and self.future.exception() is None


class ApplyResult(AsyncResult):
    pass


class MapResult(AsyncResult):
    pass


class Pool:
    Executor = MPIPoolExecutor

    def __init__(
        self,
        processes: int | None = None,
        initializer: Function | None = None,
        initargs: Iterable[Any] = (),
        **kwargs: Any,
    ) -> None:
        for name in ("maxtasksperchild", "context"):
            if kwargs.pop(name, None) is not None:
                warnings.warn(f"this pool ignores {name}", stacklevel=2)
        self.executor = self.Executor(processes, initializer, initargs, **kwargs)

    def apply(self, func: Function, args: Iterable[Any] = (), kwds: Mapping[str, Any] = {}) -> Any:
        return self.apply_async(func, args, kwds).get()

    def apply_async(
        self,
        func: Function,
        args: Iterable[Any] = (),
        kwds: Mapping[str, Any] = {},
        callback: Function | None = None,
        error_callback: Function | None = None,
    ) -> ApplyResult:
        return ApplyResult(self.executor.submit(func, *args, **kwds), callback, error_callback)

    def map(self, func: Function, iterable: Iterable[Any], chunksize: int | None = None) -> Any:
        return self.map_async(func, iterable, chunksize).get()

    def map_async(
        self,
        func: Function,
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: Function | None = None,
        error_callback: Function | None = None,
    ) -> MapResult:
        return self.starmap_async(func, zip(iterable), chunksize, callback, error_callback)

    def starmap(self, func: Function, iterable: Iterable[Any], chunksize: int | None = None) -> Any:
        return self.starmap_async(func, iterable, chunksize).get()

    def starmap_async(
        self,
        func: Function,
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: Function | None = None,
        error_callback: Function | None = None,
    ) -> MapResult:
        calls = list(iterable)
        if chunksize is None:
            chunksize = -(-len(calls) // (_CHUNKS_PER_WORKER * self.executor.num_workers or 1)) or 1
        if chunksize < 1:
            raise ValueError(f"chunksize must be 1 or more, not {chunksize}")
        chunks = (calls[at : at + chunksize] for at in range(0, len(calls), chunksize))
        parts = collect([self.executor.submit(run_each, func, chunk) for chunk in chunks])
        joined = compose(parts, lambda lists: [value for part in lists for value in part])
        return MapResult(joined, callback, error_callback)

    def imap(self, func: Function, iterable: Iterable[Any], chunksize: int = 1) -> Iterator[Any]:
        return self.istarmap(func, zip(iterable), chunksize)

    def imap_unordered(
        self, func: Function, iterable: Iterable[Any], chunksize: int = 1
    ) -> Iterator[Any]:
        return self.istarmap_unordered(func, zip(iterable), chunksize)

    def istarmap(
        self, func: Function, iterable: Iterable[Any], chunksize: int = 1
    ) -> Iterator[Any]:
        return self.executor.starmap(func, iterable, chunksize=chunksize)

    def istarmap_unordered(
        self, func: Function, iterable: Iterable[Any], chunksize: int = 1
    ) -> Iterator[Any]:
        return self.executor.starmap(func, iterable, chunksize=chunksize, unordered=True)

    def close(self) -> None:
        self.executor.shutdown(wait=False)

    def terminate(self) -> None:
        """Tasks that have begun still run to their end."""
        self.executor.shutdown(wait=False, cancel_futures=True)

    def join(self) -> None:
        self.executor.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.terminate()
        self.join()


class ThreadPool(Pool):
    Executor = ThreadPoolExecutor
