"""breakpoint() on a rank."""

import os
import pty
import re
import signal
import sys

import pytest
from jobs import ROUNDEL_RUN, finish, read_until

STOPS = """
    def main(comm):
        x = 10 * comm.rank
        if comm.rank >= int(sys.argv[1]):
            breakpoint()
        y = x + 1
        print("sum", comm.allreduce(y))

    roundel.run(main, 3) if sys.argv[2:] else main(roundel.world())
"""


@pytest.mark.parametrize("front", ["command", "function"])
def test_ranks_take_turns_at_the_prompt(jobs, front):
    script = jobs.script(STOPS)
    command = (*ROUNDEL_RUN, "-n", 3, script, 1) if front == "command" else None
    done = jobs.run(*command or (sys.executable, script, 1, "call"), input=b"p x\np -x\nc\n" * 2)
    assert done.returncode == 0, done.stderr
    answers = re.findall(r"rank (\d) \(Pdb\) (-?\d+)", done.stdout)
    assert sorted(answers) == [("1", "-10"), ("1", "10"), ("2", "-20"), ("2", "20")]
    assert answers[0][0] == answers[1][0]
    assert done.stdout.count("sum 33\n") == 3


@pytest.mark.slow
def test_a_prompt_on_a_terminal_steps_and_changes_a_value(jobs):
    ours, theirs = pty.openpty()
    with open(ours, "r+b", buffering=0) as terminal, open(theirs, "rb"):
        job = jobs.start(*ROUNDEL_RUN, "-n", 2, jobs.script(STOPS), 1, stdin=theirs, stdout=theirs)
        for command in (b"until 9\n", b"!y = 100\n", b"c\n"):
            read_until(terminal, "rank 1 (Pdb) ")
            terminal.write(command)
        read_until(terminal, "sum 101", 2)
        assert finish(job, None).returncode == 0


@pytest.mark.slow
def test_ctrl_c_at_the_prompt_ends_the_job(jobs):
    job = jobs.start(*ROUNDEL_RUN, "-n", 2, jobs.script(STOPS), 0)
    read_until(job.stdout, "(Pdb) ")
    os.killpg(job.pid, signal.SIGINT)
    assert job.wait(60) == 130
    assert jobs.leftovers(0) == []


@pytest.mark.slow
def test_breakpoints_can_be_turned_off(jobs):
    done = jobs.run(*ROUNDEL_RUN, "-n", 2, jobs.script(STOPS), 0, env={"PYTHONBREAKPOINT": "0"})
    assert done.stdout == "sum 12\n" * 2
