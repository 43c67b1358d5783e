"""Tie the end of a job to the end of the interpreter."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable
from functools import cache
from types import TracebackType
from typing import TYPE_CHECKING, Protocol

from ...host import processes
from .. import failures

if TYPE_CHECKING:
    from ...runtime.job import Job


def after_exit_handlers(action: Callable[[], None]) -> None:
    """Call `action` at exit, after non-daemon threads and all atexit handlers, but in no fork."""
    atexit.register(_Last(action))


class _Last:
    """Handlers that were registered earlier run later, but all run before any is released."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action
        self._pid = os.getpid()
        self._is_due = False

    def __call__(self) -> None:
        self._is_due = os.getpid() == self._pid

    def __del__(self) -> None:
        if self._is_due:
            self._action()


class Others(Protocol):
    """Jobs beside the world. They leave before it and wait after it, so no two waits can cross."""

    def leave(self) -> None: ...
    def drain(self) -> None: ...
    def fail(self, reason: str) -> None: ...
    def is_shared(self) -> bool: ...


def end_with_process(job: Job) -> None:
    """Fail the job at an uncaught exception, and finish it at exit."""
    ending = _ending_of(os.getpid())
    ending.job = job
    if job.size > 1:
        ending.hook()


def end_around_world(others: Others) -> None:
    ending = _ending_of(os.getpid())
    ending.others = others
    ending.hook()


@cache
def _ending_of(pid: int) -> _Ending:
    return _Ending(pid)


class _Ending:
    def __init__(self, pid: int) -> None:
        self.job: Job | None = None
        self.others: Others | None = None
        self._pid = pid
        self._failed = self._hooked = False
        self._next_hook = sys.excepthook
        after_exit_handlers(self._finish)

    def hook(self) -> None:
        if not self._hooked:
            self._hooked, self._next_hook, sys.excepthook = True, sys.excepthook, self._uncaught

    def _uncaught(
        self, kind: type[BaseException], error: BaseException, frames: TracebackType | None
    ) -> None:
        try:
            self._next_hook(kind, error, frames)  # first, since a launcher may soon kill this rank
        finally:
            if os.getpid() == self._pid and _ends_program(error):
                self._fail(error)

    def _finish(self) -> None:
        error = getattr(sys, "last_value", None)  # the program may have replaced the hook
        if not self._failed and error is not None and _ends_program(error):
            self._fail(error)
        try:
            if not self._failed:
                self._finish_all()
        except BaseException as late:
            self._next_hook(type(late), late.with_traceback(None), None)
            self._fail(late)
            processes.force_exit_status(failures.exit_status(late) or 1)

    def _finish_all(self) -> None:
        if self.others:
            self.others.leave()
        if self.job:
            self.job.finish()
        if self.others:
            self.others.drain()

    def _fail(self, error: BaseException) -> None:
        self._failed = True
        for party in (self.job, self.others):
            if party:
                party.fail(failures.reason_for(error))
        shared = (self.job and self.job.size > 1) or (self.others and self.others.is_shared())
        if "mpi4py.MPI" in sys.modules and shared:
            # MPI_Finalize would wait for ranks that wait for this one inside an MPI call.
            from mpi4py.run import set_abort_status

            from ...engine.native import let_output_be_read

            let_output_be_read()
            set_abort_status(1)


def _ends_program(error: BaseException) -> bool:
    """False for an exception that was only shown, by a prompt, a test runner or a GUI."""
    frames = error.__traceback__
    at_prompt = sys.flags.inspect or hasattr(sys, "ps1")
    return not at_prompt and frames is not None and frames.tb_frame.f_back is None
