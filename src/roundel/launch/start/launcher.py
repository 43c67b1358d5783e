"""See a job through that ends with its work: collect the outcome, and end the ranks in time."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable
from contextlib import closing, suppress

from . import outcome, wire
from .contact import Contact
from .outcome import Failure
from .output import Lines
from .signals import PATIENCE
from .spawn import Spawned

GRACE = 1.0  # seconds that ranks have to end by themselves once one of them has failed
_LAST_WORDS = 0.25  # seconds between two steps of ending something by force


class Terminated(BaseException):
    """Raised by a handler of SIGTERM or SIGHUP, as KeyboardInterrupt is by that of SIGINT."""

    def __init__(self, signum: int) -> None:
        self.signum = signum


class Launcher:
    """Runs one job. Afterwards `results` and `failures` say what became of each rank."""

    def __init__(
        self,
        supervisor: Spawned,
        spec: wire.JobSpec,
        lines: tuple[Lines, Lines],
        read_command: Callable[[], str],
        on_failure: Callable[[Failure], None] = lambda failure: None,
    ) -> None:
        self.results: dict[int, wire.Pickled] = {}
        self.failures: dict[int, Failure] = {}
        self._contact = Contact(supervisor, lines, read_command, self._hear)
        self._spec = spec
        self._lines = lines
        self._on_failure = on_failure
        self._running = set(range(spec.ranks))
        self._stopped: dict[int, Failure] = {}
        self._hook_texts: dict[int, str] = {}
        self._interrupted = False

    def run(self, on_start: Callable[[], None] = lambda: None) -> None:
        with closing(self._contact):
            try:
                self._contact.start(self._spec)
                on_start()
                self._follow()
            except KeyboardInterrupt:
                self._interrupt(signal.SIGINT)
                raise
            except Terminated as terminated:
                self._interrupt(terminated.signum)
                raise
        if self._running:
            raise self._contact.lost()
        if self._spec.keep_going or not self.failures:  # someone else had them stopped
            self.failures |= self._stopped

    def pass_on(self, signum: int) -> None:
        """Give each rank a signal. A handler may call this once the job has started."""
        self._contact.tell(wire.Pass(signum))

    def _follow(self, deadline: float = float("inf")) -> None:
        self._contact.follow(lambda: False, deadline)
        for lines in self._lines:
            lines.flush_all()

    def _hear(self, news: object, fds: list[int]) -> None:
        match news:
            case wire.Returned(rank, value):
                self.results[rank] = value
            case Failure():
                self._rank_failed(news)
            case wire.HookWrote(rank, text):
                self._hook_texts[rank] = self._hook_texts.get(rank, "") + text
            case wire.Ended():
                self._rank_ended(news)

    def _rank_ended(self, ended: wire.Ended) -> None:
        rank = ended.rank
        self._running.discard(rank)
        owes_result = isinstance(self._spec.work, wire.Call) and rank not in self.results
        if failure := self.failures.get(rank):  # its hook may have had the last word
            status = ended.code if ended.code > 0 and not ended.stopped else failure.status
            text = self._hook_texts.get(rank, failure.traceback)
            self.failures[rank] = failure._replace(status=status, traceback=text)
        elif ended.code or owes_result:
            if ended.stopped:
                self._stopped[rank] = outcome.from_exit(ended)
            else:
                self._rank_failed(outcome.from_exit(ended))
        if rank in self.failures and not self._interrupted:
            self._on_failure(self.failures[rank])

    def _rank_failed(self, failure: Failure) -> None:
        if (self._spec.keep_going or not self.failures) and not self._interrupted:
            whom, grace = failure.rank if self._spec.keep_going else None, self._spec.grace
            first, second = (GRACE, _LAST_WORDS) if grace is None else (grace, grace)
            self._contact.tell(wire.Stop(signal.SIGTERM, first, whom, True))
            self._contact.tell(wire.Stop(signal.SIGKILL, first + second, whom, True))
        self.failures[failure.rank] = failure

    def _interrupt(self, signum: int) -> None:
        """Pass a signal on, and show what the ranks write as they end."""
        self._interrupted = True
        patience = PATIENCE[signum] if self._spec.grace is None else self._spec.grace
        self._contact.prompts.refuse()
        self._contact.tell(wire.Stop(signum))
        self._contact.tell(wire.Stop(signal.SIGKILL, patience))
        with suppress(OSError):
            self._follow(time.monotonic() + patience + _LAST_WORDS)
