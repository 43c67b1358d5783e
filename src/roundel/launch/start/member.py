"""A rank of a team: carry out one order after another, and outlast the runs that fail."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal.getsignal` takes microseconds
import gc
import importlib
import os
import select
import signal
import sys
import time
from contextlib import suppress

from ...engine import native
from ...engine.segment import Notice
from ...runtime.faults import Code
from ...runtime.group import Group
from ...runtime.outlines import is_collective
from ...runtime.signatures import digest
from ..join import world
from . import channel, debugger, outcome, pickling, wire
from .absences import Absences
from .channel import Channel
from .performing import perform

_SAME_INTERRUPT = 0.5  # seconds within which a terminal's SIGINT and the owner's count as one
_UNTIL_MISSED = 20  # milliseconds without a new order, after which a peer may be waiting


class Member:
    def __init__(self, number: int, reports: Channel) -> None:
        self._number = number
        self._reports = reports
        self._pid = os.getpid()
        self._job = world.world_job()
        self._engine = self._job.engine
        self._comm = world.world()
        self._absences = Absences(self._job)
        self._interrupted_at = 0.0
        self._handler = self._interrupt
        self._orders, theirs = channel.pair()
        self._more_orders = select.poll()
        self._more_orders.register(self._orders, select.POLLIN)
        signal.signal(signal.SIGINT, self._handler)
        with theirs:
            reports.put(wire.Ready(number), [theirs.fileno()])

    def serve(self) -> None:
        """Return when the owner hangs up, or in a fork."""
        while os.getpid() == self._pid and self._obey(self._orders.get()[0]):
            pass

    def _obey(self, message: tuple[int, wire.Run | wire.Chore] | None) -> bool:
        if message is None:
            return False
        serial, order = message
        if isinstance(order, wire.Settle):
            self._end_requests()
            activity, _, running = self._engine.condition()
            is_quiet = not running and not self._engine.has_backlog()
            self._answer(serial, wire.Settled(activity, is_quiet, self._has_world()))
        elif isinstance(order, wire.Mend):
            self._mend(serial, order)
            self._answer(serial, None)
        elif isinstance(order, wire.Recheck):
            if error := self._job.unreported():
                self._fail(serial, error)
            else:
                self._answer(serial, None)
        else:
            self._run(serial, order)
        return True

    def _run(self, serial: int, order: wire.Run) -> None:
        pickled, sources, argv, path, folder = order
        try:
            try:
                self._absences.serial, self._interrupted_at = serial, 0.0
                if path is not None or folder is not None:
                    _move(path, folder)
                if self._more_orders.poll(0):  # its interrupt may have come before this rank woke
                    raise KeyboardInterrupt
                result = perform(self._comm, pickled, sources, argv)
                if result is None:
                    return
                tally, is_amiss, is_busy = self._engine.tally()
                if is_amiss or is_busy:
                    tally, is_amiss, is_busy = self._conclude()
            finally:
                self._absences.serial = None
                self._restore()
            is_amiss = is_amiss or self._absences.were_noticed or not self._has_world()
            self._reports.put((self._number, serial, result, tally, is_amiss, _flush()))
        except BaseException as error:
            self._absences.serial = None
            if os.getpid() != self._pid:
                raise
            self._fail(serial, error)
        else:
            del result
            if not self._more_orders.poll(_UNTIL_MISSED):
                self._absences.announce(serial, None, may_help=is_busy)

    def _conclude(self) -> tuple[bytes, bool, bool]:
        """Pending collectives belong to this run. A send or a receive may be met in a later one."""
        for request, _ in self._engine.needs():
            if is_collective(request) and native.is_running(request):
                native.wait_any((request,), None)
        self._job.supervisor.see_to_backlog()
        tally = self._engine.tally()
        if error := self._job.unreported():
            raise error
        return tally

    def _fail(self, serial: int, error: BaseException) -> None:
        failure = outcome.from_exception(self._number, error)
        # This may take long, and once a peer has heard, the owner waits only for the grace.
        failure = failure._replace(exception=pickling.dump_exception(error))
        self._end_requests(failure.reason)
        self._absences.announce(serial, failure.reason, may_help=False)
        self._answer(serial, failure)

    def _answer(self, serial: int, content: object) -> None:
        self._reports.put((self._number, serial, content, self._engine.tally()[0], True, _flush()))

    def _interrupt(self, signum: int, frame: object) -> None:
        """Only the function is interrupted, and never the rank between two runs."""
        is_new = time.monotonic() > self._interrupted_at + _SAME_INTERRUPT
        if (self._absences.serial is not None and is_new) or os.getpid() != self._pid:
            self._interrupted_at = time.monotonic()
            raise KeyboardInterrupt

    def _restore(self) -> None:
        """Undo what the function may have left set."""
        if _signal.getsignal(signal.SIGINT) is not self._handler:
            signal.signal(signal.SIGINT, self._handler)
        debugger.stop_stepping()

    def _has_world(self) -> bool:
        try:
            return bool(native.group_of(self._comm).upcoming >= 0)
        except ValueError:  # the function has closed it
            return False

    def _end_requests(self, reason: str = "") -> None:
        """Once this returns, nothing touches their arrays."""
        engine = self._engine
        if reason:
            self._job.post(Notice.REASON, reason[:1000].encode(errors="replace"))
        requests = dict.fromkeys(request for request, _ in engine.needs())
        for request in requests:
            native.abort(request, Code.GONE if reason else Code.GAVE_UP, b"the failure of a run")
        for request in requests:
            while native.is_running(request):
                engine.wait_any((request,), 0.01, True)
        self._job.supervisor.see_to_backlog()

    def _mend(self, serial: int, order: wire.Mend) -> None:
        for each in gc.get_objects():
            if issubclass(type(each), native.Repeatable) and native.is_active(each):
                with suppress(Exception):  # the function didn't get to wait for it
                    each.wait()
            elif issubclass(type(each), Group) and each.job is self._job:
                each.shrinks = serial << 32  # only some ranks may have counted the last one
        self._job.made.skip_to(serial << 32)
        self._engine.mend(order.calls)
        self._job.post(Notice.REASON, b"")
        self._absences.were_noticed = False
        if order.new_world:
            self._comm = world.renew(digest(f"world {serial}"))


def _move(path: list[str] | None, folder: str | None) -> None:
    if path is not None:
        sys.path[:] = path
        importlib.invalidate_caches()
    if folder is not None:
        os.chdir(folder)


def _flush() -> bool:
    """Put all output into the pipes, and say whether any is still there."""
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105, since `suppress` is slow
            stream.flush()
        except (AttributeError, ValueError, OSError):  # a replaced or closed stream
            pass
    return native.flush_output()
