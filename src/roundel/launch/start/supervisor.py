"""The ranks' parent process. It forks them, passes their output on, and outlives them all."""

from __future__ import annotations

import fcntl
import gc
import os
import pickle
import resource
import select
import signal
import time
from collections import deque
from contextlib import nullcontext, suppress
from importlib import import_module
from typing import NoReturn

from ...engine.segment import Segment, report_death
from ...host import processes
from ..join import torch_variables
from . import rank, wire
from .channel import AT_ONCE, Channel
from .inquiry import answer_inquiries, inquire
from .signaller import Signaller
from .signals import PATIENCE, WARNINGS

_BACKLOG = 64  # messages that may wait for a slow launcher before the ranks' writes block


def main(connection_fd: int, launcher: int, preload: list[str]) -> None:
    """Return only in a rank, whose interpreter then shuts down like any other."""
    interrupt = signal.getsignal(signal.SIGINT)
    if interrupt != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # until the ranks run, end without a word
    signal.pthread_sigmask(signal.SIG_UNBLOCK, PATIENCE)
    processes.signal_at_parent_death(signal.SIGKILL)
    _preload(preload)
    connection = Channel(connection_fd)
    spec, segment, reports = _receive_spec(connection)
    with torch_variables.choose_master() or nullcontext():
        number = _Supervisor(spec, segment, connection, launcher).fork_ranks()
    torch_variables.describe(number, spec.ranks)
    if spec.affinities:  # before it has any thread, or memory of its own
        os.sched_setaffinity(0, spec.affinities[number])
    if isinstance(spec.work, wire.Program):
        answer_inquiries(Segment(segment), number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, WARNINGS)
    rank.main(spec, number, segment, Channel(reports), interrupt)


def _preload(modules: list[str]) -> None:
    """Import once what every rank needs."""
    for name in modules:
        import_module(f"...{name}", __package__)
    gc.freeze()  # a collection in a rank would otherwise copy every page of these modules
    gc.enable()


def _receive_spec(connection: Channel) -> tuple[wire.JobSpec, int, int]:
    spec, fds = connection.get()
    if not isinstance(spec, wire.JobSpec):  # the launcher has given up
        os._exit(1)
    segment, reports = (fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3) for fd in fds)
    for fd in fds:  # one may be in a closed stdin's place
        os.close(fd)
    return spec, segment, reports


class _Supervisor:
    def __init__(
        self, spec: wire.JobSpec, segment: int, connection: Channel, launcher: int
    ) -> None:
        self._spec = spec
        self._segment = segment
        self._connection = connection
        self._launcher = launcher
        self._ranks: dict[int, int] = {}  # by process id, while they live
        self._pipes: dict[int, tuple[int, int]] = {}  # the rank and stream of each descriptor
        self._outbox: deque[bytes] = deque()
        self._signals = Signaller(self._ranks, Segment(segment))
        self._stirred = False
        self._leaves_nothing = spec.work is None  # not even what its ranks have started

    def fork_ranks(self) -> int:
        """In each rank, return its number. Here, never return."""
        count = self._spec.ranks
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        processes.adopt_orphans()
        try:
            # No rank runs before all exist, so a job that can't start has done nothing.
            gate, opener = os.pipe()
            wakeup, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            for number in range(count):
                if is_rank := self._fork(number):
                    break
        except OSError as error:
            self._give_up(OSError(error.errno, f"can't start {count} ranks: {error.strerror}"))
        if not is_rank:
            self._catch_signals(waker)
            os.close(opener)
            self._supervise(wakeup)
        for fd in (opener, wakeup, waker, self._connection.detach(), *self._pipes):
            os.close(fd)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        os.read(gate, 1)
        os.close(gate)
        return number

    def _fork(self, number: int) -> bool:
        parent = os.getpid()
        readers, writers = zip(*(os.pipe() for _ in wire.STREAMS), strict=True)
        self._pipes.update({fd: (number, stream) for stream, fd in enumerate(readers)})
        if pid := os.fork():
            self._ranks[pid] = number
            for reader, writer in zip(readers, writers, strict=True):
                os.set_blocking(reader, False)
                os.close(writer)
            return False
        processes.signal_at_parent_death(signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
        for stream, fd in ((wire.STDOUT, 1), (wire.STDERR, 2)):
            os.dup2(writers[stream], fd)
            os.close(writers[stream])
        return True

    def _give_up(self, error: OSError) -> NoReturn:
        for fd in self._pipes:  # finding the children takes descriptors
            os.close(fd)
        self._kill_descendants()
        with suppress(ConnectionError):
            self._connection.send(pickle.dumps(error))
        os._exit(1)

    def _catch_signals(self, waker: int) -> None:
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        processes.signal_at_parent_death(signal.SIGCHLD)  # any signal does: it only ends the poll
        for signum in PATIENCE:
            if signal.getsignal(signum) != signal.SIG_IGN:
                signal.signal(signum, self._signalled)
        for signum in WARNINGS:
            signal.signal(signum, lambda signum, _: self._signals.note(signum))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, WARNINGS)

    def _signalled(self, signum: int, _: object) -> None:
        if signum == signal.SIGINT and self._spec.work is None:
            return  # it ends one run of a team, and that is for the owner to do
        self._signals.note(signum)
        grace = PATIENCE[signum] if self._spec.grace is None else self._spec.grace
        self._signals.stop(wire.Stop(signal.SIGKILL, grace))

    def _supervise(self, wakeup: int) -> NoReturn:
        try:
            self._reap()
            while self._ranks:
                if os.getppid() != self._launcher:
                    raise ConnectionError
                self._serve(wakeup)
                self._reap()
                self._signals.send_due()
            if self._leaves_nothing or self._signals.has_stopped:
                self._kill_descendants()
            for fd in list(self._pipes):  # a rank's child may hold one open, so await no end
                self._drain(fd)
            self._post(None)
            for message in self._outbox:
                self._connection.send(message)
        except ConnectionError:  # the launcher has died, or wants no more of this job
            self._kill_descendants()
        os._exit(0)

    def _serve(self, wakeup: int) -> None:
        """Wait for anything to happen, and handle it."""
        poll = select.poll()
        poll.register(wakeup, select.POLLIN)
        poll.register(self._connection, select.POLLIN | (select.POLLOUT if self._outbox else 0))
        for fd in self._pipes if len(self._outbox) < _BACKLOG else ():
            poll.register(fd, select.POLLIN)
        for fd, events in poll.poll(self._signals.milliseconds_left()):
            if fd == wakeup:
                os.read(wakeup, wire.CHUNK)
            elif fd in self._pipes:
                self._announce_output()
                self._relay(fd)
            elif fd == self._connection.fileno() and events & ~select.POLLOUT:
                self._obey(self._connection.get()[0])
        self._send_what_fits()

    def _obey(self, message: object) -> None:
        match message:
            case wire.Stop():
                self._signals.stop(message)
            case wire.Pass(signal.SIGQUIT):
                inquire(Segment(self._segment), self._ranks)
            case wire.Pass(signum):
                self._signals.pass_on(signum)
            case wire.Interrupt():
                for pid in self._ranks:
                    os.kill(pid, signal.SIGINT)
            case wire.Drain():
                for fd in list(self._pipes):
                    self._drain(fd)
                self._post(message)
                self._stirred = False
            case _:
                raise ConnectionError

    def _announce_output(self) -> None:
        """A launcher that finds neither this nor bytes in a rank's pipes has all its output."""
        if not self._stirred:
            self._stirred = True
            self._post(wire.Stirred())
            self._send_what_fits()

    def _send_what_fits(self) -> None:
        with suppress(BlockingIOError):
            while self._outbox:
                self._connection.send(self._outbox[0], AT_ONCE)
                self._outbox.popleft()

    def _relay(self, fd: int) -> int:
        try:
            data = os.read(fd, wire.CHUNK)
        except BlockingIOError:
            return 0
        if data:
            self._post(wire.Written(*self._pipes[fd], data))
        else:
            del self._pipes[fd]
            os.close(fd)
        return len(data)

    def _drain(self, fd: int) -> None:
        """Pass on what a pipe holds now, even if someone keeps filling it."""
        left = fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ)
        while left > 0 and (count := self._relay(fd)):
            left -= count

    def _post(self, message: object) -> None:
        self._outbox.append(pickle.dumps(message))

    def _reap(self) -> None:
        while self._ranks:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                return
            if pid not in self._ranks:  # an orphan that a rank left behind
                continue
            number, code = self._ranks.pop(pid), os.waitstatus_to_exitcode(status)
            ended = wire.Ended(number, code, time.monotonic(), number in self._signals.stopped)
            report_death(self._segment, number, processes.describe_exit(code))
            self._leaves_nothing |= code != 0
            for fd in [fd for fd, (owner, _) in self._pipes.items() if owner == number]:
                self._drain(fd)
            self._post(ended)

    def _kill_descendants(self) -> None:
        """Kill one generation after another: each one's orphans become children here."""
        _kill(list(self._ranks))
        while _kill(processes.children(os.getpid())):
            pass
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _kill(children: list[int]) -> list[int]:
    """Kill and reap these children, and list those for which that was allowed."""
    killed = []
    for pid in children:
        with suppress(PermissionError):
            os.kill(pid, signal.SIGKILL)
            killed.append(pid)
    for pid in killed:
        os.waitpid(pid, 0)
    return killed
