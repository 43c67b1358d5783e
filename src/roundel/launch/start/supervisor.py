"""The ranks' parent process. It forks them, passes their output on, and outlives them all."""

from __future__ import annotations

import fcntl
import gc
import os
import pickle
import resource
import select
import signal
import socket
import time
from collections import deque
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from ...engine.segment import report_death
from ...host import processes
from . import rank, wire
from .signals import PATIENCE

_BACKLOG = 64  # messages that may wait for a slow launcher before the ranks' writes block


def main(connection_fd: int, launcher: int, preload: list[str]) -> None:
    """Return only in a rank, whose interpreter then shuts down like any other."""
    interrupt = signal.getsignal(signal.SIGINT)
    if interrupt != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # until the ranks run, end without a word
    signal.pthread_sigmask(signal.SIG_UNBLOCK, PATIENCE)
    processes.signal_at_parent_death(signal.SIGKILL)
    _preload(preload)
    connection = socket.socket(fileno=connection_fd)
    spec, segment = _receive_spec(connection)
    number, reports = _Supervisor(segment, connection, launcher).fork_ranks(spec.ranks)
    signal.signal(signal.SIGINT, interrupt)
    rank.main(spec, number, segment, reports)


def _preload(modules: list[str]) -> None:
    """Import once what every rank needs."""
    for name in modules:
        import_module(f"...{name}", __package__)
    gc.freeze()  # a collection in a rank would otherwise copy every page of these modules
    gc.enable()


def _receive_spec(connection: socket.socket) -> tuple[wire.JobSpec, int]:
    _, fds, _, _ = socket.recv_fds(connection, wire.LARGEST_MESSAGE, 2)
    if len(fds) != 2:  # the launcher has given up
        os._exit(1)
    segment = fcntl.fcntl(fds[0], fcntl.F_DUPFD_CLOEXEC, 3)  # not in a closed stdin's place
    os.close(fds[0])
    with open(fds[1], "rb") as file:
        return pickle.load(file), segment


class _Supervisor:
    def __init__(self, segment: int, connection: socket.socket, launcher: int) -> None:
        self._segment = segment
        self._connection = connection
        self._launcher = launcher
        self._ranks: dict[int, int] = {}  # by process id, while they live
        self._pipes: dict[int, tuple[int, int]] = {}  # the rank and stream of each descriptor
        self._outbox: deque[bytes] = deque()
        self._stops: list[tuple[float, wire.Stop]] = []
        self._stopped: set[int] = set()
        self._signals_seen: set[int] = set()
        self._went_wrong = False

    def fork_ranks(self, count: int) -> tuple[int, int]:
        """In each rank, return its number and its pipe for reports. Here, never return."""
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
                if (reports := self._fork(number)) is not None:
                    break
        except OSError as error:
            self._give_up(OSError(error.errno, f"can't start {count} ranks: {error.strerror}"))
        if reports is None:
            self._catch_signals(waker)
            os.close(opener)
            self._supervise(wakeup)
        for fd in (opener, wakeup, waker, self._connection.detach(), *self._pipes):
            os.close(fd)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        os.read(gate, 1)
        os.close(gate)
        return number, reports

    def _fork(self, number: int) -> int | None:
        parent = os.getpid()
        readers, writers = zip(*(os.pipe() for _ in wire.STREAMS), strict=True)
        self._pipes.update({fd: (number, stream) for stream, fd in enumerate(readers)})
        if pid := os.fork():
            self._ranks[pid] = number
            for reader, writer in zip(readers, writers, strict=True):
                os.set_blocking(reader, False)
                os.close(writer)
            return None
        processes.signal_at_parent_death(signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
        for stream, fd in ((wire.STDOUT, 1), (wire.STDERR, 2)):
            os.dup2(writers[stream], fd)
            os.close(writers[stream])
        return int(writers[wire.REPORTS])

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

    def _signalled(self, signum: int, _: object) -> None:
        # A terminal or a scheduler signals the whole group. The ranks have this one already,
        # and a second would break into their clean-up.
        self._signals_seen.add(signum)
        self._schedule(wire.Stop(signal.SIGKILL, PATIENCE[signum]))

    def _supervise(self, wakeup: int) -> NoReturn:
        try:
            self._reap()
            while self._ranks:
                if os.getppid() != self._launcher:
                    raise ConnectionError
                self._serve(wakeup)
                self._reap()
                self._send_due_signals()
            if self._went_wrong:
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
        due = min((due for due, _ in self._stops), default=None)
        for fd, events in poll.poll(due and max(0, 1000 * (due - time.monotonic()))):
            if fd == wakeup:
                os.read(wakeup, wire.CHUNK)
            elif fd in self._pipes:
                self._relay(fd)
            elif events & ~select.POLLOUT:
                if not (data := self._connection.recv(wire.LARGEST_MESSAGE)):
                    raise ConnectionError
                self._schedule(pickle.loads(data))
        with suppress(BlockingIOError):
            while self._outbox:
                self._connection.send(self._outbox[0], socket.MSG_DONTWAIT)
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

    def _post(self, message: wire.Written | wire.Ended | None) -> None:
        self._outbox.append(pickle.dumps(message))

    def _reap(self) -> None:
        while self._ranks:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                return
            if pid not in self._ranks:  # an orphan that a rank left behind
                continue
            number, code = self._ranks.pop(pid), os.waitstatus_to_exitcode(status)
            ended = wire.Ended(number, code, time.monotonic(), number in self._stopped)
            report_death(self._segment, number, processes.describe_exit(code))
            self._went_wrong |= code != 0
            for fd in [fd for fd, (owner, _) in self._pipes.items() if owner == number]:
                self._drain(fd)
            self._post(ended)

    def _schedule(self, stop: wire.Stop) -> None:
        self._went_wrong = True
        self._stops.append((time.monotonic() + stop.delay, stop))

    def _send_due_signals(self) -> None:
        now = time.monotonic()
        for entry in [entry for entry in self._stops if entry[0] <= now]:
            self._stops.remove(entry)
            stop = entry[1]
            for pid, number in self._ranks.items():
                if stop.rank in (None, number) and stop.signum not in self._signals_seen:
                    self._stopped.add(number)
                    os.kill(pid, stop.signum)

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
