"""The life of a rank that Roundel started: run the user's code, and report how it ended."""

from __future__ import annotations

import gc
import io
import os
import signal
import sys
from contextlib import redirect_stderr, suppress
from typing import Any

from ...host import processes
from .. import failures
from .. import program as running
from ..join import ending, world
from . import debugger, outcome, wire
from .channel import Channel


def main(spec: wire.JobSpec, number: int, segment: int, reports: Channel, interrupt: Any) -> None:
    """`interrupt` is the handler of SIGINT, for when a KeyboardInterrupt can be reported."""
    _prepare_streams(spec.work, number)
    if "numpy.random" in sys.modules:  # loaded before the fork, so all ranks have one state
        sys.modules["numpy.random"].seed()
    recording = spec.work.recording if isinstance(spec.work, wire.Program) else None
    world.assign(world.Assignment(segment, number, spec.ranks, spec.timeout, recording))
    if spec.ranks > 1 or not isinstance(spec.work, wire.Program):
        debugger.install(number, reports)
    rank = _Rank(spec.work, number, reports)
    ending.after_exit_handlers(rank.finish)
    rank.run(interrupt)
    if number == 0 and spec.ranks > 1 and isinstance(spec.work, wire.Program):
        _mention_forgotten_flag(spec.work)


class _Rank:
    def __init__(
        self, work: wire.Call | wire.Program | None, number: int, reports: Channel
    ) -> None:
        self._work = work
        self._number = number
        self._reports = reports
        self._pid = os.getpid()
        self._failed = False

    def run(self, interrupt: Any) -> None:
        first_hook = sys.excepthook
        try:
            signal.signal(signal.SIGINT, interrupt)
            if self._work is None:
                from .member import Member

                Member(self._number, self._reports).serve()
            elif isinstance(self._work, wire.Call):
                self._call(self._work)
            else:
                _run_program(self._work)
        except BaseException as error:
            is_exit = isinstance(error, SystemExit)
            status = failures.exit_status(error)
            if os.getpid() != self._pid:  # a fork of the rank, which speaks for itself
                raise
            if is_exit and status == 0 and isinstance(self._work, wire.Program):
                return
            self._fail(error)
            if sys.excepthook is not first_hook and not is_exit:
                _ask_hook(error, _HookOutput(self._number, self._reports))
            raise SystemExit(status) from None

    def finish(self) -> None:
        try:
            if (job := world.current_job()) and not self._failed:
                job.finish()
        except BaseException as error:
            self._fail(error)
        if not isinstance(self._work, wire.Program) and not self._failed:
            _exit_if_nothing_to_finalise()

    def _call(self, call: wire.Call) -> None:
        from .performing import perform

        if (result := perform(world.world(), *call)) is not None:
            self._reports.put(wire.Returned(self._number, result))

    def _fail(self, error: BaseException) -> None:
        """The peers hear last. Their reports start the grace, which might end before this one."""
        self._failed = True
        failure = outcome.from_exception(self._number, error)
        try:
            if not isinstance(self._work, wire.Program):
                from .pickling import dump_exception

                failure = failure._replace(exception=dump_exception(error))
            elif isinstance(error, SystemExit):  # Python shows only its message, if any
                message = "" if isinstance(error.code, int) else f"{error.code}\n"
                failure = failure._replace(traceback=message)
            self._reports.put(failure)
        finally:
            world.fail(failure.reason)


class _HookOutput(io.TextIOBase):
    """Sends each piece at once, since a hook may end the process, as with `Abort`."""

    def __init__(self, number: int, reports: Channel) -> None:
        self._number, self._reports = number, reports

    def write(self, text: str) -> int:
        if text:
            self._reports.put(wire.HookWrote(self._number, text))
        return len(text)


def _mention_forgotten_flag(program: wire.Program) -> None:
    """A program that used mpi4py and not Roundel has just run once in each rank, all alone."""
    if "mpi4py.MPI" in sys.modules and not program.install_mpi4py and not world.current_job():
        print(
            "roundel run: to mpi4py, each rank was a job of its own with one rank. "
            "To connect them, add --mpi4py or use mpiexec.",
            file=sys.stderr,
        )


def _exit_if_nothing_to_finalise() -> None:
    """Spare a forked rank the taking apart of its modules, which copies most of their pages.

    An open file, or anything else with a finaliser, makes it shut down in the usual way.
    """
    if "mpi4py.MPI" in sys.modules:  # it finalises MPI as Python's very last act
        return
    gc.collect()
    for kind in set(map(type, gc.get_objects())):  # not those frozen before the fork
        if hasattr(kind, "__del__") and not str(kind.__module__).startswith("roundel."):
            return
    with suppress(AttributeError, ValueError, OSError):  # a replaced or closed stream
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            stream.flush()  # type: ignore[union-attr]
        processes.exit_from_c(0)


def _ask_hook(error: BaseException, output: _HookOutput) -> None:
    """Call the program's own `sys.excepthook`. The launcher shows only the first cause's text."""
    frames = failures.user_frames(error)
    with redirect_stderr(output), suppress(Exception):
        sys.excepthook(type(error), error.with_traceback(frames), frames)


def _prepare_streams(work: wire.Call | wire.Program | None, number: int) -> None:
    if number > 0 and sys.stdin is not None:
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(line_buffering=True)  # so that a killed rank's lines are not lost
        if not isinstance(work, wire.Program):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _run_program(program: wire.Program) -> None:
    sys.argv[:] = program.argv
    if program.install_mpi4py:
        program.install_mpi4py()
    if program.shares_arrays:
        from ...engine.native import group_of

        group_of(world.world()).job.heap.start_sharing()
    if program.code is None:
        running.run(program.argv[0], is_module=program.is_module)
    else:
        running.run_code(program.code)
