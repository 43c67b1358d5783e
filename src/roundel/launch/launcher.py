"""The launcher's side of a job: start the supervisor, show the output, collect the outcome."""

from __future__ import annotations

import fcntl
import marshal
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from ..comm.settings import new_segment
from ..errors import RoundelError
from . import failures, wire
from .failures import Failure
from .output import PROMPT_DELAY, Lines

GRACE = 1.0  # seconds that ranks have to end by themselves once one of them has failed
_LAST_WORDS = 0.25  # seconds between two steps of ending something by force
_LONGEST_CLEAN_UP = 10.0

_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
)

# The search path comes first, since it may be the only way to find Roundel.
_BOOT = (
    "import marshal, sys; file = open(int(sys.argv[1]), 'rb'); sys.path[:] = marshal.load(file); "
    "from roundel.launch.supervisor import main; main(file)"
)


class Terminated(BaseException):
    """Raised by a handler of SIGTERM, as KeyboardInterrupt is by that of SIGINT."""


class Launcher:
    """Runs one job. Afterwards `results` and `failures` say what became of each rank."""

    def __init__(
        self,
        plan: wire.Plan,
        stdout: Lines,
        stderr: Lines,
        on_failure: Callable[[Failure], None] = lambda failure: None,
    ) -> None:
        self.results: dict[int, bytes] = {}
        self.failures: dict[int, Failure] = {}
        self._plan = plan
        self._lines = (stdout, stderr)
        self._on_failure = on_failure
        self._reports = [bytearray() for _ in range(plan.ranks)]
        self._running = set(range(plan.ranks))
        self._stopped: dict[int, Failure] = {}

    def run(self, pass_fds: Sequence[int] = ()) -> None:
        """Return, or raise, only when no rank is left."""
        with ExitStack() as cleanup:
            self._start(cleanup, pass_fds)
            try:
                self._follow()
            except KeyboardInterrupt:
                self._interrupt(signal.SIGINT)
                raise
            except Terminated:
                self._interrupt(signal.SIGTERM)
                raise
        if self._running:
            how = wire.describe_exit(self._supervisor.returncode)
            raise RoundelError(f"the ranks' parent process {how}, and the job ended with it")
        if self._plan.keep_going or not self.failures:  # someone else had them stopped
            self.failures |= self._stopped

    def _start(self, cleanup: ExitStack, pass_fds: Sequence[int]) -> None:
        with ExitStack() as handed_down:
            segment = _above_stdio(new_segment(self._plan.ranks), handed_down)
            orders = _above_stdio(os.memfd_create("roundel-plan"), handed_down)
            self._socket, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
            cleanup.enter_context(self._socket)
            for end in (self._socket, far_end):
                end.settimeout(None)  # whatever default the caller has set
            line = _above_stdio(far_end.detach(), handed_down)
            with open(orders, "wb", closefd=False) as file:
                marshal.dump([str(folder) for folder in sys.path], file)
                pickle.dump((self._plan, segment, line, os.getpid()), file)
                file.seek(0)
            # Ctrl-C must neither lose the new process here, nor show a traceback from its start.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, wire.PATIENCE)
            handed_down.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            self._supervisor = _spawn(self._plan, orders, [segment, line, *pass_fds])
            cleanup.enter_context(self._supervisor)
            cleanup.callback(self._end_supervisor)

    def _end_supervisor(self) -> None:
        self._socket.shutdown(socket.SHUT_RDWR)  # it kills whatever is left, and exits
        if self._running:
            try:
                self._supervisor.terminate()  # in case it is still starting
                with suppress(subprocess.TimeoutExpired):
                    self._supervisor.wait(_LONGEST_CLEAN_UP)
            finally:
                self._supervisor.kill()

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
        owes_result = isinstance(self._plan.work, wire.Call) and rank not in self.results
        if rank not in self.failures and (ended.code or owes_result):
            if ended.stopped:
                self._stopped[rank] = failures.from_exit(ended)
            else:
                self._rank_failed(failures.from_exit(ended))
        if rank in self.failures:
            self._on_failure(self.failures[rank])

    def _rank_failed(self, failure: Failure) -> None:
        if self._plan.keep_going or not self.failures:
            whom = failure.rank if self._plan.keep_going else None
            self._send(wire.Stop(signal.SIGTERM, GRACE, whom))
            self._send(wire.Stop(signal.SIGKILL, GRACE + _LAST_WORDS, whom))
        self.failures[failure.rank] = failure

    def _interrupt(self, signum: int) -> None:
        """Pass a signal on, and show what the ranks write as they end."""
        self._on_failure = lambda failure: None
        self._send(wire.Stop(signum))
        self._send(wire.Stop(signal.SIGKILL, wire.PATIENCE[signum]))
        with suppress(OSError):
            self._follow(time.monotonic() + wire.PATIENCE[signum] + _LAST_WORDS)

    def _send(self, stop: wire.Stop) -> None:
        with suppress(ConnectionError):  # the job is over already
            self._socket.send(pickle.dumps(stop), socket.MSG_NOSIGNAL)


def _above_stdio(fd: int, cleanup: ExitStack) -> int:
    """Move a descriptor out of the way, in case the launcher runs with a closed stdin."""
    try:
        moved = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(fd)
    cleanup.callback(os.close, moved)
    return moved


def _spawn(plan: wire.Plan, orders: int, pass_fds: Sequence[int]) -> subprocess.Popen[bytes]:
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    title = plan.work.argv[:1]  # for ps
    return subprocess.Popen(
        [sys.executable, *flags, "-c", _BOOT, str(orders), *title],
        stdin=subprocess.DEVNULL if isinstance(plan.work, wire.Call) else None,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=[orders, *pass_fds],
        env=_environment(plan.ranks),
    )


def _environment(ranks: int) -> dict[str, str]:
    variables = dict(os.environ)
    if not any(variables.get(name) for name in _THREAD_COUNTS):
        # Every BLAS falls back on this one, so whichever a program sets for itself still wins.
        variables["OMP_NUM_THREADS"] = str(max(1, len(os.sched_getaffinity(0)) // ranks))
    return variables
