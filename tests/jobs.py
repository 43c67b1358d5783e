"""Whole jobs as subprocesses, for tests of how ranks start and end."""

import os
import select
import shutil
import signal
import subprocess
import sys
import textwrap
import time
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

ROUNDEL_RUN = (sys.executable, "-m", "roundel", "run")
LIMIT = 60
PRELUDE = "import os, signal, subprocess, sys, time\nimport roundel\n"


class Jobs:
    """Starts commands in a folder, and knows every process that descends from them."""

    def __init__(self, folder):
        self.folder = folder
        self._mark = uuid.uuid4().hex
        self._started = []
        self.environment = {**os.environ, "TEST_JOB_MARK": self._mark}
        self.environment.pop("PYTHONUNBUFFERED", None)  # it would hide a missing flush

    def script(self, source, name="app.py"):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(PRELUDE + textwrap.dedent(source))
        return name

    def start(self, *command, env=(), **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [str(word) for word in command],
            cwd=self.folder,
            env={**self.environment, **dict(env)},
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # `&` ignores it
            **{**pipes, **options},
        )
        self._started.append(process)
        return process

    def run(self, *command, input=b"", **options):
        return finish(self.start(*command, **options), input)

    def alive(self):
        found = []
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if self._mark.encode() in (folder / "environ").read_bytes():
                    found.append(int(folder.name))
        return found

    def leftovers(self, seconds=5):
        deadline = time.monotonic() + seconds
        while (found := self.alive()) and time.monotonic() < deadline:
            time.sleep(0.02)
        return found

    def close(self):
        for pid in self.alive():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for process in self._started:
            with process:
                process.kill()


def with_a_short_backlog():
    """The start of a command whose sockets can each queue one connection, and no more."""
    setup = 'ip link set lo up && echo 0 > /proc/sys/net/core/somaxconn && exec "$@"'
    words = "unshare", "--map-root-user", "--net", "sh", "-c", setup, "sh"
    if not shutil.which("unshare") or subprocess.run([*words, "true"], timeout=LIMIT).returncode:
        pytest.skip("needs to make a network namespace")
    return words


def finish(process, input=b""):
    texts = [(data or b"").decode() for data in process.communicate(input, timeout=LIMIT)]
    return subprocess.CompletedProcess(process.args, process.returncode, *texts)


def read_until(pipe, text, times=1):
    """Read from a running job, and not a byte too many."""
    seen, deadline = b"", time.monotonic() + LIMIT
    while seen.count(text.encode()) < times:
        assert select.select([pipe], [], [], max(0, deadline - time.monotonic()))[0], seen
        byte = os.read(pipe.fileno(), 1)
        assert byte, seen
        seen += byte
    return seen.decode()


def sorted_lines(done):
    assert done.returncode == 0, done.stderr
    return sorted(done.stdout.splitlines())
