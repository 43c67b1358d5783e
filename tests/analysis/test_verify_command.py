"""`roundel verify`, as a user runs it."""

import os
import re
import signal
import subprocess
import sys

import pytest
from jobs import finish, read_until

from roundel import catalog
from roundel.algorithms.collectives import COLLECTIVES

RING = """
import roundel

@roundel.algorithm("allgather")
def ring(s):
    s.copy(s.input[0], s.output[s.rank])
    for step in range(s.size - 1):
        s.send(s.output[(s.rank - step) % s.size], (s.rank + 1) % s.size)
        s.recv(s.output[(s.rank - step - 1) % s.size], (s.rank - 1) % s.size)
"""


@pytest.fixture
def command(tmp_path):
    def run(*words, source=None):
        if source is not None:
            (tmp_path / "mine.py").write_text(source)
        line = [sys.executable, "-m", "roundel", "verify", *words]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=100)

    return run


def test_the_whole_catalogue_at_small_counts(command):
    done = command("--ranks", "1-3")
    count = sum(len(catalog(name, inter=inter)) for name in COLLECTIVES for inter in (False, True))
    assert (done.returncode, done.stderr) == (0, "")
    assert f"{count} of {count} algorithms proved at 1-3 ranks" in done.stdout


def test_a_file_with_right_wrong_and_skipped_algorithms(command):
    wrong = RING.replace("def ring", "def short").replace("s.size - 1)", "min(s.size - 1, 2))")
    skipped = RING.replace("def ring", "def even").replace('")', '", power_of_two=True)')
    done = command("mine.py", "--ranks", "20,3,5-7", source=RING + wrong + skipped)
    assert done.returncode == 1
    assert "proved allgather algorithm 'ring' at 3, 5-7, 20 ranks" in done.stdout
    assert "skipped allgather algorithm 'even'" in done.stdout
    assert "1 of 2 algorithms proved" in done.stdout
    assert re.findall(r"'short' is wrong at (\d+) ranks", done.stderr) == ["5"]


def test_one_function_of_a_file(command):
    source = RING + RING.replace("def ring", "def other")
    done = command("mine.py:other", "--ranks", "2", source=source)
    assert done.returncode == 0
    assert re.findall(r"proved allgather algorithm '(\w+)'", done.stdout) == ["other"]


@pytest.mark.parametrize(
    ("words", "source", "phrase"),
    [
        (["mine.py:absent"], RING, "has no function 'absent'"),
        (["absent.py"], None, "there is no file absent.py"),
        (["mine.py"], "x = 1", "has no function marked"),
        (["mine.py", "-n", "3"], RING.replace('")', '", power_of_two=True)'), "nothing is left"),
        (["mine.py"], RING + "raise SystemExit(0)", "mine.py, line 10: SystemExit"),
        (["--ranks", "0"], None, "not a number of ranks"),
    ],
)
def test_bad_input_gets_one_line(command, words, source, phrase):
    done = command(*words, source=source)
    assert done.returncode == 2
    assert phrase in done.stderr and "Traceback" not in done.stderr


def test_an_algorithm_that_exits_is_not_proved(command):
    done = command("mine.py", source=RING + "    raise SystemExit(0)")
    assert done.returncode == 1 and "raises SystemExit" in done.stderr, done.stderr


@pytest.mark.parametrize(
    ("end", "status", "words"),
    [
        (lambda parent, worker: os.kill(parent, signal.SIGTERM), -signal.SIGTERM, ""),
        (lambda parent, worker: os.kill(parent, signal.SIGINT), 130, ""),
        (lambda parent, worker: os.killpg(parent, signal.SIGINT), 130, ""),
        (lambda parent, worker: os.kill(worker, signal.SIGKILL), 1, "a worker died"),
    ],
    ids=["terminated", "interrupted", "ctrl-c", "worker killed"],
)
def test_workers_end_with_the_command(jobs, end, status, words):
    slow = """
        @roundel.algorithm("barrier")
        def slow(s):
            print(os.getpid(), flush=True)
            time.sleep(600)
    """
    process = jobs.start(sys.executable, "-m", "roundel", "verify", jobs.script(slow), "-n", 1)
    end(process.pid, int(read_until(process.stdout, "\n")))
    done = finish(process)
    assert done.returncode == status and words in done.stderr and "Traceback" not in done.stderr
    assert not jobs.leftovers()
