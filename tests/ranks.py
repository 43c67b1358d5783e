"""Running ranks that tests share, since starting ranks takes longer than most tests do."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from pickle import dumps, loads

from roundel.launch.start.outcome import Failure, first_cause
from roundel.launch.start.pickling import dump_code, load

TESTS = Path(__file__).resolve().parent
DEFAULT_LAUNCHER = "roundel run -n {n}"
MOST_IDLE_RANKS = 64  # enough to keep every size from 1 to 9, and 16
START_LIMIT = 90
GRACE = 2


class Pools:
    """A pool for each size. Those used longest ago make room for new ones."""

    def __init__(self, launcher):
        self._launcher = launcher
        self._pools = {}
        self._environment = dict(os.environ)  # whichever test starts a pool may have changed it

    def run(self, n, fn, *args, timeout=60):
        __tracebackhide__ = True
        task = dumps(dump_code((fn, args, timeout), also_copy=_is_test_module)[0], 5)
        pool = self._pools.pop(n, None)
        if pool is None:
            while self._pools and n + sum(self._pools) > MOST_IDLE_RANKS:
                self._pools.pop(next(iter(self._pools))).close()
            pool = Pool(_command(self._launcher, n), n, self._environment)
        try:
            return pool.run(task, timeout)
        finally:
            if pool.reusable:
                self._pools[n] = pool
            else:
                pool.kill()

    def close(self):
        for pool in self._pools.values():
            pool.hang_up()
        while self._pools:
            self._pools.popitem()[1].close()


class Pool:
    def __init__(self, command, size, environment):
        self.reusable = False
        self._size = size
        self._lines = {}
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address := f"{folder}/ranks")
            listener.listen(size)
            self._process = subprocess.Popen(
                [*command, str(TESTS / "ranks_worker.py"), address],
                stdin=subprocess.DEVNULL,
                env=environment,
                cwd=TESTS.parent,
            )
            try:
                self._accept(listener)
            except BaseException:
                self.kill()
                raise

    def _accept(self, listener):
        deadline = time.monotonic() + START_LIMIT
        while len(self._lines) < self._size:
            if wait([listener], 0.1):
                line = Connection(listener.accept()[0].detach())
                rank, size = line.recv()
                assert size == self._size, f"the launcher gave a world of {size}, not {self._size}"
                self._lines[line] = rank
            elif self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the ranks did not start: {shlex.join(self._process.args)}")

    def run(self, task, timeout):
        __tracebackhide__ = True
        self.reusable = False
        for line in self._lines:
            with suppress(ConnectionError):  # shows as a rank that has died
                line.send_bytes(task)
        answers = self._collect(timeout)
        failures = {rank: each for rank, each in answers.items() if isinstance(each, Failure)}
        if failures:
            failure = first_cause(failures, self._size)
            if cause := failure.cause():
                cause.add_note(f"(rank {failure.rank} of {self._size})")
            raise cause or failure.error()
        if late := sorted(set(range(self._size)) - answers.keys()):
            raise TimeoutError(f"ranks {late} of {self._size} were still busy after {timeout} s")
        self.reusable = all(answer is True for answer in self._collect_all(5 * GRACE))
        return [load(loads(answers[rank])) for rank in range(self._size)]

    def _collect_all(self, timeout):
        answers = self._collect(timeout)
        return [answers.get(rank) for rank in range(self._size)]

    def _collect(self, timeout):
        """One answer from each rank that gives it in time."""
        answers, waiting = {}, dict(self._lines)
        deadline = time.monotonic() + timeout
        while waiting and (ready := wait(waiting, deadline - time.monotonic())):
            for line in ready:
                rank = waiting.pop(line)
                try:
                    answers[rank] = line.recv()
                except (EOFError, ConnectionError):
                    answers[rank] = Failure(rank, time.monotonic(), "died")
                if isinstance(answers[rank], Failure):
                    deadline = min(deadline, time.monotonic() + GRACE)
        return answers

    def hang_up(self):
        for line in self._lines:
            line.close()

    def close(self):
        self.hang_up()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(10)
        self.kill()

    def kill(self):
        self._process.send_signal(signal.SIGTERM)
        self.hang_up()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._process.kill()
        self._process.wait()


def _command(launcher, n):
    words = [word.replace("{n}", str(n)) for word in shlex.split(launcher)]
    return [sys.executable, "-m", *words] if words[0] == "roundel" else [*words, sys.executable]


def _is_test_module(module):
    """Their functions travel as copies, which keeps the asserts that pytest has rewritten."""
    path = Path(getattr(module, "__file__", None) or "/")
    return path.name.startswith("test_") or path.name == "conftest.py"
