"""The launcher's contact with a running job: its output, its reports and its debuggers."""

from __future__ import annotations

import os
import select
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from ...errors import RoundelError
from ...host import processes
from ...runtime.settings import new_segment
from . import channel, wire
from .channel import Channel
from .debugger import Prompts
from .output import PROMPT_DELAY, Lines
from .spawn import Spawned

FOR_EVER = float("inf")


class Contact:
    """`hear` gets each report of a rank with its descriptors, and after its last a `wire.Ended`."""

    def __init__(
        self,
        supervisor: Spawned,
        lines: tuple[Lines, Lines],
        read_command: Callable[[], str],
        hear: Callable[[Any, list[int]], None],
    ) -> None:
        self.is_over = False
        """Whether the supervisor has nothing more to say."""
        self.prompts = Prompts(read_command)
        self._process, self._supervisor = supervisor.process, supervisor.connection
        self._lines = lines
        self._hear = hear
        self._reports, self._reporters = channel.pair()
        self._stirred = False
        self._drains_asked = self._drains_done = 0
        self._poll = select.poll()
        assert self._process.stdout
        self._own_output = self._process.stdout.fileno()
        for source in (self._reports, self._supervisor, self._own_output):
            self._poll.register(source, select.POLLIN)

    def start(self, spec: wire.JobSpec) -> None:
        with ExitStack() as cleanup:
            segment = new_segment(spec.ranks, affinities=spec.affinities)
            cleanup.callback(os.close, segment)
            with suppress(ConnectionError):  # its own output will say why it has ended
                self._supervisor.put(spec, [segment, self._reporters.fileno()])

    def close(self) -> None:
        self.prompts.refuse()
        self._reports.close()
        self._reporters.close()

    def tell(self, message: wire.Stop | wire.Pass | wire.Interrupt | wire.Drain) -> None:
        with suppress(OSError):  # the job is over already
            self._supervisor.put(message)

    def follow(self, is_done: Callable[[], object], deadline: float = FOR_EVER) -> None:
        """Handle what comes until `is_done()`, the deadline or the job's end."""
        while not (self.is_over or is_done()) and (left := deadline - time.monotonic()) > 0:
            if self.prompts.is_asked():
                self.show_output(unread=True)
                self.prompts.answer()
            self.handle(min(left, PROMPT_DELAY / 20 if self.prompts.current else PROMPT_DELAY))

    def show_output(self, *, unread: bool, deadline: float = FOR_EVER) -> None:
        """Show all that the ranks have written so far, unfinished lines too.

        `unread` says that some may still be in their pipes. The supervisor tells of any other.
        """
        self.handle(0)
        if unread or self._stirred:
            self._drains_asked += 1
            self.tell(wire.Drain(self._drains_asked))
            while self._drains_done < self._drains_asked and not self.is_over:
                if time.monotonic() > deadline:
                    break
                self.handle(PROMPT_DELAY)
            for lines in self._lines:
                lines.flush_all()

    def lost(self) -> RoundelError:
        """The error for a job that is over although some of its ranks have not ended."""
        how = processes.describe_exit(self._process.wait())
        return RoundelError(f"the ranks' parent process {how}, and the job ended with it")

    def handle(self, seconds: float) -> bool:
        """Deal with what comes within this time. False if nothing does."""
        ready = dict(self._poll.poll(1000 * seconds))
        if not ready and not seconds:
            return False
        if self._reports.fileno() in ready:
            self._take_report()
            if len(ready) == 1:
                return True
        if self._own_output in ready:
            if data := os.read(self._own_output, wire.CHUNK):
                self._lines[wire.STDERR].add(None, data)
            else:
                self._poll.unregister(self._own_output)
            self._stirred = True
        elif ready:
            self._take_message()
        elif self._process.poll() is not None:
            self.is_over = not self._poll.poll(0)
        for lines in self._lines:
            lines.show_prompts()
        return bool(ready)

    def _take_report(self) -> None:
        report, fds = self._reports.get(channel.AT_ONCE)
        if type(report) is wire.Debugging:
            self.prompts.add(report.rank, Channel(fds[0]))
        else:
            self._hear(report, fds)

    def _take_message(self) -> None:
        match self._supervisor.get()[0]:
            case wire.Written(rank, stream, data):
                self._lines[stream].add(rank, data)
            case wire.Stirred():
                self._stirred = True
            case wire.Drain(serial):
                self._drains_done, self._stirred = serial, False
            case wire.Ended() as ended:
                with suppress(BlockingIOError):
                    while True:
                        self._take_report()
                self._hear(ended, [])
            case OSError() as error:
                raise error
            case _:
                self.is_over = True
