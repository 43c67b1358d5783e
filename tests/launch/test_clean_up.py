"""Signals, and what is left of a job."""

import os
import signal
import sys
import time

import pytest
from jobs import LIMIT, ROUNDEL_RUN, finish, read_until, sorted_lines
from notebooks import kernel

# Rank 0 sleeps. Rank 1 waits for rank 2, which ignores signals and has a child.
STUCK = """
    def main(comm):
        part = comm.split(comm.rank > 0)
        part.barrier()  # the first one imports modules, where Python may swallow a Ctrl-C
        if comm.rank == 2:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            subprocess.Popen(["sleep", "600"], start_new_session=True)
        try:
            print("ready", os.getpid(), os.getppid())
            part.barrier() if comm.rank == 1 else time.sleep(600)
        finally:
            time.sleep(0.05)
            print("cleaned up", comm.rank)

    roundel.run(main, ranks=3) if sys.argv[1:] else main(roundel.world())
"""


@pytest.fixture(params=["command", "function"])
def stuck(request, jobs):
    script = jobs.script(STUCK)
    if request.param == "command":
        job = jobs.start(*ROUNDEL_RUN, "-n", 3, script)
    else:
        job = jobs.start(sys.executable, script, "call")
    lines = [line.split() for line in read_until(job.stdout, "\n", 3).splitlines()]
    job.ranks, job.parent = [int(line[1]) for line in lines], int(lines[0][2])
    return job


@pytest.fixture
def patient(jobs):
    """A busy machine may hold up a `finally` block for longer than Ctrl-C gives it."""
    source = "from roundel.launch.start.signals import PATIENCE\nPATIENCE[signal.SIGINT] = 3"
    jobs.script(source, "site/sitecustomize.py")
    jobs.environment["PYTHONPATH"] = str(jobs.folder / "site")


@pytest.mark.parametrize("send", [os.killpg, os.kill], ids=["terminal", "launcher only"])
def test_ctrl_c_interrupts_each_rank_once_and_ends_the_job(jobs, patient, stuck, send):
    send(stuck.pid, signal.SIGINT)
    done = finish(stuck)
    assert done.returncode == (-signal.SIGINT if "call" in stuck.args else 130)
    assert sorted(done.stdout.splitlines()) == ["cleaned up 0", "cleaned up 1"]
    assert done.stderr.count("Traceback") == ("call" in stuck.args)  # the caller's own
    assert jobs.leftovers(0) == []


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGKILL])
def test_ending_the_launcher_leaves_nothing(jobs, stuck, signum):
    stuck.send_signal(signum)
    is_handled = signum == signal.SIGTERM and "call" not in stuck.args
    assert finish(stuck).returncode == (128 + signum if is_handled else -signum)
    assert jobs.leftovers() == []
    assert os.listdir(jobs.folder) == ["app.py"]


def test_killing_all_ranks_leaves_nothing(jobs, stuck):
    for signum in signal.SIGSTOP, signal.SIGKILL:  # so that none ends by itself in between
        for pid in stuck.ranks:
            os.kill(pid, signum)
    done = finish(stuck)
    assert done.returncode != 0
    assert "was killed by SIGKILL" in done.stderr
    assert jobs.leftovers(0) == []


def test_killing_the_ranks_parent_ends_them(jobs):
    script = jobs.script("print(os.getppid()); time.sleep(600)")
    job = jobs.start(*ROUNDEL_RUN, "-n", 2, script)
    os.kill(int(read_until(job.stdout, "\n")), signal.SIGKILL)
    done = finish(job)
    assert done.returncode == 1
    assert "parent process was killed by SIGKILL" in done.stderr
    assert jobs.leftovers() == []


def test_sigterm_reaches_the_ranks_handlers(jobs):
    script = jobs.script("""
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("saved")))
        os.write(1, b"ready\\n")  # a handler can't print in the middle of another print
        time.sleep(600)
    """)
    job = jobs.start(*ROUNDEL_RUN, "-n", 2, "--grace", 50, script)
    read_until(job.stdout, "ready\n", 2)
    job.terminate()
    done = finish(job)
    assert (done.returncode, done.stdout) == (143, "saved\nsaved\n")


def test_ctrl_c_during_start_up(jobs):
    job = jobs.start(*ROUNDEL_RUN, "-n", 8, jobs.script("time.sleep(600)"))
    while len(jobs.alive()) < 2:
        assert job.poll() is None
    os.killpg(job.pid, signal.SIGINT)
    done = finish(job)
    assert (done.returncode, done.stderr) == (130, "")
    assert jobs.leftovers() == []


def test_a_child_that_holds_the_pipes_does_not_hold_the_launcher(jobs):
    script = jobs.script("""
        if os.fork() == 0:
            time.sleep(600)
        subprocess.Popen(["yes"], stdout=sys.stderr)
        print(roundel.world().allreduce(1))
    """)
    with open(os.devnull, "wb") as nowhere:
        assert sorted_lines(jobs.run(*ROUNDEL_RUN, "-n", 2, script, stderr=nowhere)) == ["2", "2"]


def test_a_closed_stdout_ends_the_job_quietly(jobs):
    job = jobs.start(*ROUNDEL_RUN, "-n", 2, jobs.script("while True: print('line')"))
    read_until(job.stdout, "line\n")
    job.stdout.close()
    assert job.wait(LIMIT) == 141
    assert job.stderr.read() == b""
    assert jobs.leftovers() == []


def test_ctrl_c_ends_a_launcher_whose_output_nobody_reads(jobs):
    script = jobs.script("print('x' * 1_000_000)\ntime.sleep(600)")
    job = jobs.start(*ROUNDEL_RUN, "-n", 2, script)
    read_until(job.stdout, "x")
    job.send_signal(signal.SIGINT)
    assert job.wait(LIMIT) == 130
    assert jobs.leftovers(0) == []


def test_a_rank_without_a_free_descriptor_still_reports(jobs):
    script = jobs.script("""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
        while True:
            os.dup(0)
    """)
    assert "rank 0 raised OSError: [Errno 24]" in jobs.run(*ROUNDEL_RUN, "-n", 1, script).stderr


def test_exhausted_descriptors_give_an_exception(jobs):
    script = jobs.script("""
        import errno, resource
        run = roundel.run
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))

        def attempt(ranks):
            try:
                return run(lambda comm: comm.size, ranks)
            except OSError as error:
                return errno.errorcode[error.errno]

        print(attempt(30))
        held = [os.dup(0) for _ in range(37)]
        for _ in range(7):
            assert attempt(2) == "EMFILE"
            os.close(held.pop())
        for fd in held:
            os.close(fd)
        print(attempt(2), len(os.listdir("/proc/self/fd")))
    """)
    assert sorted_lines(jobs.run(sys.executable, script)) == ["EMFILE", "[2, 2] 4"]
    assert jobs.leftovers(0) == []


@pytest.mark.slow
def test_a_notebook_shows_output_and_runs_again_after_an_interrupt(jobs):
    with kernel(jobs) as cell:
        cell("import roundel, time\ndef fail(comm):\n    return comm.rank / 0")
        before = jobs.alive()
        blocked = "lambda c: time.sleep(600) if c.rank else (print('waiting'), c.barrier())"
        assert cell(f"roundel.run({blocked}, 2)", "waiting").error == "KeyboardInterrupt"
        assert jobs.alive() == before
        assert cell("roundel.run(lambda c: print('sum', c.allreduce(1)), 2)").text == "sum 2\n" * 2
        assert "return comm.rank / 0" in cell("roundel.run(fail, 2)").traceback


WARNED = """
    got = []
    for signum in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU):
        signal.signal(signum, lambda signum, _: got.append(signal.Signals(signum).name))
    print("ready")
    while len(set(got)) < 3:
        time.sleep(0.01)
    time.sleep(0.2)  # for one too many
    print(*sorted(got))
"""


@pytest.mark.parametrize("send", [os.killpg, os.kill], ids=["group", "launcher only"])
def test_each_rank_gets_a_batch_systems_warnings_once(jobs, send):
    job = jobs.start(*ROUNDEL_RUN, "-n", 2, jobs.script(WARNED))
    read_until(job.stdout, "ready\n", 2)
    for signum in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU):
        send(job.pid, signum)
    assert sorted_lines(finish(job)) == ["SIGUSR1 SIGUSR2 SIGXCPU"] * 2


CHECKPOINT = """
    def save(*_):
        time.sleep(float(sys.argv[1]) * comm.rank)  # rank 0 ends at once, and badly
        os.write(1, b"saved\\n")
        os._exit(3)

    comm = roundel.world()
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, save)
    os.write(1, b"ready\\n")
    time.sleep(600)
"""


@pytest.mark.parametrize(
    ("signum", "send", "seconds"),
    [
        (signal.SIGINT, os.killpg, 0.8),
        (signal.SIGHUP, os.kill, 0),
        (signal.SIGTERM, os.kill, 2.5),
    ],
)
@pytest.mark.slow
def test_grace_leaves_time_for_a_checkpoint(jobs, signum, send, seconds):
    job = jobs.start(*ROUNDEL_RUN, "-n", 2, "--grace", 50, jobs.script(CHECKPOINT), seconds)
    read_until(job.stdout, "ready\n", 2)
    send(job.pid, signum)
    done = finish(job)
    assert (done.returncode, done.stdout) == (128 + signum, "saved\nsaved\n")


@pytest.mark.slow
def test_grace_after_a_failure(jobs):
    script = jobs.script("""
        comm = roundel.world()
        try:
            comm.barrier() if comm.rank else sys.exit(4)
        finally:
            time.sleep(1.6 * comm.rank)
            print("saved")
    """)
    done = jobs.run(*ROUNDEL_RUN, "-n", 2, "--grace", "50s", script)
    assert (done.returncode, done.stdout) == (4, "saved\nsaved\n")


@pytest.mark.slow
def test_a_second_ctrl_c_cuts_the_grace_short(jobs):
    job = jobs.start(*ROUNDEL_RUN, "-n", 2, "--grace", 600, jobs.script(CHECKPOINT), 600)
    read_until(job.stdout, "ready\n", 2)
    os.killpg(job.pid, signal.SIGINT)
    while job.poll() is None:
        time.sleep(0.3)
        job.send_signal(signal.SIGINT)
    assert job.returncode in (130, -signal.SIGINT)
    assert jobs.leftovers() == []
