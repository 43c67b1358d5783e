"""Take turns among ranks, with a window's locks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from roundel import MPI
from roundel.MPI import COMM_SELF, INFO_NULL, Info, Intracomm

__all__ = ["Condition", "Counter", "Mutex", "Semaphore", "Sequential"]


class Sequential:
    """The ranks go through a block in their order."""

    def __init__(self, comm: Intracomm, tag: int = 0) -> None:
        self.comm, self.tag = comm, int(tag)

    def begin(self) -> None:
        if self.comm.rank:
            self.comm.Recv(bytearray(), self.comm.rank - 1, self.tag)

    def end(self) -> None:
        """Rank 0 waits until the last has ended."""
        rank, size = self.comm.rank, self.comm.size
        if size > 1:
            self.comm.Send(b"", (rank + 1) % size, self.tag)
            if rank == 0:
                self.comm.Recv(bytearray(), size - 1, self.tag)

    def __enter__(self) -> Self:
        self.begin()
        return self

    def __exit__(self, *exception: object) -> None:
        self.end()


class _OnWindow:
    """`count` numbers at the root, which all ranks map."""

    def __init__(
        self, comm: Intracomm, info: Info, first: Any = 0, count: int = 1, dtype: str = "q"
    ) -> None:
        values = np.zeros(count, dtype)
        values[0] = first
        self._window = MPI.Win.Allocate(values.nbytes * (comm.rank == 0), 1, info, comm)
        self._numbers = np.frombuffer(self._window._impl.parts[0], dtype)
        if comm.rank == 0:
            self._numbers[:] = values
        self._window.Fence()

    @property
    def _impl(self) -> Any:
        if not self._window:
            raise RuntimeError(f"this {type(self).__name__} has been freed")
        return self._window._impl

    def free(self) -> None:
        self._window.free()


class _Held(_OnWindow):
    acquire: Callable[..., bool]
    release: Callable[..., None]

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


class Counter(_OnWindow):
    def __init__(
        self,
        start: int = 0,
        step: int = 1,
        *,
        typecode: str = "i",
        comm: Intracomm = COMM_SELF,
        info: Info = INFO_NULL,
        root: int = 0,
    ) -> None:
        super().__init__(comm, info, comm.bcast(start, root), dtype=typecode)
        self._step = step

    def next(self, incr: int | None = None) -> Any:
        """The value before the step."""

        def step() -> Any:
            old = self._numbers.item()
            self._numbers += np.array(self._step if incr is None else incr, self._numbers.dtype)
            return old

        return self._impl.locks.latched(0, step)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return self.next()


class Mutex(_Held):
    def __init__(
        self, *, recursive: bool = False, comm: Intracomm = COMM_SELF, info: Info = INFO_NULL
    ) -> None:
        super().__init__(comm, info)
        self._recursive, self._depth = recursive, 0

    def acquire(self, blocking: bool = True) -> bool:
        if self.locked() and not self._recursive:
            raise RuntimeError("this rank holds the mutex already")
        self._depth += self.locked() or self._impl.locks.acquire(0, True, blocking)
        return self.locked()

    def release(self) -> None:
        if not self.locked():
            raise RuntimeError("this rank doesn't hold the mutex")
        self._depth -= 1
        if not self._depth:
            self._impl.locks.release(0)

    def locked(self) -> bool:
        """Whether this rank holds it."""
        return self.count() > 0

    def count(self) -> int:
        return self._depth if self._impl else 0

    def free(self) -> None:
        while self._window and self.locked():
            self.release()
        super().free()


class Condition(_Held):
    """Its numbers are the last ticket, and the ticket of each rank that waits."""

    def __init__(
        self,
        mutex: Mutex | None = None,
        *,
        recursive: bool = True,
        comm: Intracomm = COMM_SELF,
        info: Info = INFO_NULL,
    ) -> None:
        self._mutex = mutex or Mutex(recursive=recursive, comm=comm, info=info)
        self._owns_mutex = mutex is None
        comm = self._mutex._impl.comm
        super().__init__(comm, info, count=1 + comm.size)

    def acquire(self, blocking: bool = True) -> bool:
        return self._open_mutex.acquire(blocking)

    def release(self) -> None:
        self._open_mutex.release()

    def locked(self) -> bool:
        return self._open_mutex.locked()

    def wait(self) -> bool:
        comm, mutex = self._held_comm(), self._mutex
        self._numbers[0] += 1
        self._numbers[1 + comm.rank] = self._numbers[0]
        depth, mutex._depth = mutex._depth, 1
        mutex.release()
        comm.Recv(bytearray())
        mutex.acquire()
        mutex._depth = depth
        return True

    def wait_for(self, predicate: Callable[[], Any]) -> Any:
        while not (result := predicate()):
            self.wait()
        return result

    def notify(self, n: int = 1) -> int:
        """Wake those that have waited longest, and give their number."""
        comm, tickets = self._held_comm(), self._numbers[1:]
        ranks = [rank for rank in np.argsort(tickets).tolist() if tickets[rank]][: max(n, 0)]
        for rank in ranks:
            tickets[rank] = 0
            comm.Isend(b"", rank)
        return len(ranks)

    def notify_all(self) -> int:
        return self.notify(len(self._numbers))

    def free(self) -> None:
        while self._window and self._mutex._window and self.locked():
            self.release()
        if self._owns_mutex:
            self._mutex.free()
        super().free()

    @property
    def _open_mutex(self) -> Mutex:
        return self._impl and self._mutex

    def _held_comm(self) -> Any:
        if not self.locked():
            raise RuntimeError("this rank doesn't hold the condition's mutex")
        return self._impl.comm


class Semaphore(_Held):
    def __init__(
        self,
        value: int = 1,
        *,
        bounded: bool = True,
        comm: Intracomm = COMM_SELF,
        info: Info = INFO_NULL,
    ) -> None:
        if value < 0:
            raise ValueError(f"a semaphore's value must be 0 or more, not {value}")
        super().__init__(comm, info, value)
        self._most = value if bounded else None
        self._condition = Condition(recursive=False, comm=comm, info=info)

    def acquire(self, blocking: bool = True) -> bool:
        with self._condition:
            if not (blocking or self._numbers[0]):
                return False
            self._condition.wait_for(lambda: self._numbers[0])
            self._numbers -= 1
        return True

    def release(self, n: int = 1) -> None:
        if n < 1:
            raise ValueError(f"n must be 1 or more, not {n}")
        with self._condition:
            if self._most is not None and self._numbers[0] + n > self._most:
                raise ValueError("this semaphore has been released more often than acquired")
            self._numbers += n
            self._condition.notify(n)

    def free(self) -> None:
        self._condition.free()
        super().free()
