"""The launcher's side of a job: send its specification, show the output, collect the outcome."""

from __future__ import annotations

import os
import pickle
import select
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from ...errors import RoundelError
from ...host import processes, sockets, syscalls
from ...runtime.settings import new_segment
from . import outcome, wire
from .outcome import Failure
from .output import PROMPT_DELAY, Lines
from .signals import PATIENCE
from .spawn import Spawned

GRACE = 1.0  # seconds that ranks have to end by themselves once one of them has failed
_LAST_WORDS = 0.25  # seconds between two steps of ending something by force


class Terminated(BaseException):
    """Raised by a handler of SIGTERM, as KeyboardInterrupt is by that of SIGINT."""


class Launcher:
    """Runs one job. Afterwards `results` and `failures` say what became of each rank."""

    def __init__(
        self,
        supervisor: Spawned,
        spec: wire.JobSpec,
        stdout: Lines,
        stderr: Lines,
        on_failure: Callable[[Failure], None] = lambda failure: None,
    ) -> None:
        self.results: dict[int, bytes] = {}
        self.failures: dict[int, Failure] = {}
        self._supervisor, self._socket = supervisor.process, supervisor.connection
        self._spec = spec
        self._lines = (stdout, stderr)
        self._on_failure = on_failure
        self._reports = [bytearray() for _ in range(spec.ranks)]
        self._running = set(range(spec.ranks))
        self._stopped: dict[int, Failure] = {}

    def run(self) -> None:
        try:
            self._send_spec()
            self._follow()
        except KeyboardInterrupt:
            self._interrupt(signal.SIGINT)
            raise
        except Terminated:
            self._interrupt(signal.SIGTERM)
            raise
        status = self._supervisor.wait()
        if self._running:
            how = processes.describe_exit(status)
            raise RoundelError(f"the ranks' parent process {how}, and the job ended with it")
        if self._spec.keep_going or not self.failures:  # someone else had them stopped
            self.failures |= self._stopped

    def _send_spec(self) -> None:
        with ExitStack() as cleanup:
            segment = new_segment(self._spec.ranks)
            cleanup.callback(os.close, segment)
            file = cleanup.enter_context(open(syscalls.memfd_create("roundel-spec"), "wb"))
            pickle.dump(self._spec, file, pickle.HIGHEST_PROTOCOL)
            file.seek(0)
            with suppress(ConnectionError):  # its own output will say why it has ended
                sockets.send(self._socket, b"spec", [segment, file.fileno()])

    def _follow(self, deadline: float = float("inf")) -> None:
        """Handle the supervisor's messages until it has no more."""
        assert self._supervisor.stdout
        own_output = self._supervisor.stdout.fileno()
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        poll.register(own_output, select.POLLIN)
        while time.monotonic() < deadline:
            for lines in self._lines:
                lines.show_prompts()
            ready = dict(poll.poll(1000 * PROMPT_DELAY))
            if own_output in ready:
                if data := os.read(own_output, wire.CHUNK):
                    self._lines[wire.STDERR].add(None, data)
                else:
                    poll.unregister(own_output)
            elif not (self._receive() if ready else self._supervisor.poll() is None):
                break
        for lines in self._lines:
            lines.flush_all()

    def _receive(self) -> bool:
        try:
            data = self._socket.recv(wire.LARGEST_MESSAGE)
        except ConnectionResetError:  # it left a Stop unread; its own messages are still queued
            return True
        match pickle.loads(data) if data else None:
            case wire.Written(rank, wire.REPORTS, data):
                self._read_reports(rank, data)
            case wire.Written(rank, stream, data):
                self._lines[stream].add(rank, data)
            case wire.Ended() as ended:
                self._rank_ended(ended)
            case OSError() as error:
                raise error
            case _:
                return False
        return True

    def _read_reports(self, rank: int, data: bytes) -> None:
        pending, start = self._reports[rank], wire.REPORT_LENGTH.size
        pending += data
        while len(pending) >= start:
            end = start + wire.REPORT_LENGTH.unpack_from(pending)[0]
            if len(pending) < end:
                return
            report = pickle.loads(memoryview(pending)[start:end])
            del pending[:end]
            if isinstance(report, Failure):
                self._rank_failed(report)
            else:
                self.results[rank] = report

    def _rank_ended(self, ended: wire.Ended) -> None:
        rank = ended.rank
        self._running.discard(rank)
        owes_result = isinstance(self._spec.work, wire.Call) and rank not in self.results
        if rank not in self.failures and (ended.code or owes_result):
            if ended.stopped:
                self._stopped[rank] = outcome.from_exit(ended)
            else:
                self._rank_failed(outcome.from_exit(ended))
        if rank in self.failures:
            self._on_failure(self.failures[rank])

    def _rank_failed(self, failure: Failure) -> None:
        if self._spec.keep_going or not self.failures:
            whom = failure.rank if self._spec.keep_going else None
            self._send(wire.Stop(signal.SIGTERM, GRACE, whom))
            self._send(wire.Stop(signal.SIGKILL, GRACE + _LAST_WORDS, whom))
        self.failures[failure.rank] = failure

    def _interrupt(self, signum: int) -> None:
        """Pass a signal on, and show what the ranks write as they end."""
        self._on_failure = lambda failure: None
        self._send(wire.Stop(signum))
        self._send(wire.Stop(signal.SIGKILL, PATIENCE[signum]))
        with suppress(OSError):
            self._follow(time.monotonic() + PATIENCE[signum] + _LAST_WORDS)

    def _send(self, stop: wire.Stop) -> None:
        with suppress(ConnectionError):  # the job is over already
            sockets.send(self._socket, pickle.dumps(stop))
