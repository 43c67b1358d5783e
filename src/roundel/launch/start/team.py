"""`roundel.Team`: ranks that last from one call to the next."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self

from ...errors import RoundelError, name_ranks
from ..arguments import check_call, check_ranks, check_timeout
from . import spawn

if TYPE_CHECKING:
    from .crew import Crew

_abandoned: list[ExitStack] = []  # kept, so that the collector doesn't end what is in use


class Team:
    """`ranks` processes that stay, with their `comm.state`, modules and communicators.

    `timeout` is the number of seconds that any one wait for other ranks may last. The processes end
    with the `with` block, or else when the team is dropped or its owner ends.
    """

    __module__ = "roundel"

    def __init__(self, ranks: int, timeout: float | None = None) -> None:
        self._ranks, self._timeout = check_ranks(ranks), check_timeout(timeout)
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._is_running = False
        self._crew: Crew | None = None
        self._start()

    def run(self, fn: Callable[..., Any], args: Sequence[Any] = ()) -> list[Any]:
        """Call `fn(comm, *args)` on each rank and return the results, as `roundel.run` does.

        After a failure the team works again, with its state. After a rank's death it needs
        `restart()`. Calls from several threads take turns.
        """
        check_call(fn, args)
        self._check_owner()
        with self._lock:
            if self._crew is None:
                raise ValueError("this team is closed; restart() gives it new ranks")
            if self._is_running:  # only a signal handler or a finaliser can get here
                raise RuntimeError("this thread is inside another run of the team")
            try:
                self._is_running = True
                return self._crew.run(self._pack(fn, tuple(args)))
            except BaseException:
                self._crew.look()
                if self._crew.loss:  # the survivors' state is out of reach, so free their memory
                    self._end()
                raise
            finally:
                self._is_running = False

    def restart(self) -> None:
        """Replace the ranks with new processes, whose state is empty."""
        self._check_owner()
        with self._lock:
            self._crew = None
            self._end()
            self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, frames: object) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock:
            crew, self._crew = self._crew, None
            try:
                if crew and self._end.alive and error is None:
                    crew.dismiss()
            finally:
                self._end()

    def __repr__(self) -> str:
        return f"<Team of {self._ranks} rank{'s' * (self._ranks != 1)}: {self._condition()}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a team belongs to the process that made it, and can't be pickled or copied"
        )

    def _start(self) -> None:
        with ExitStack() as cleanup:
            starting = spawn.supervisor(self._ranks, for_call=True, title=sys.argv[:1])
            supervisor = cleanup.enter_context(starting)
            from .call import pack  # only now, while the supervisor is starting
            from .crew import Crew
            from .functions import Functions

            self._pack = partial(pack, known=Functions())
            crew = Crew(supervisor, self._ranks)
            cleanup.callback(crew.close)
            crew.start(self._timeout)
            parts = crew, cleanup.pop_all(), self._pid, self._lock
            self._end = weakref.finalize(self, _end, *parts)
            self._crew = crew

    def _check_owner(self) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError("this process is a fork of the team's owner, and can't use the team")

    def _condition(self) -> str:
        if os.getpid() != self._pid:
            return "another process's"
        if self._is_running or not self._lock.acquire(blocking=False):
            return "running"
        try:
            if self._crew is None:
                return "closed"
            self._crew.look()
            if self._crew.loss:
                return f"{self._crew.loss}; needs restart()"
            late = self._crew.stragglers()
            return f"{name_ranks(late)} still in a failed run" if late else "idle"
        finally:
            self._lock.release()


def _end(crew: Crew, cleanup: ExitStack, owner: int, lock: threading.RLock) -> None:
    """At exit, a daemon thread may be in the middle of a run. The ranks then end with the owner."""
    if os.getpid() != owner or not lock.acquire(blocking=False):
        _abandoned.append(cleanup)
        return
    with cleanup, suppress(RoundelError):
        cleanup.callback(lock.release)
        crew.dismiss()
