"""roundel run"""

import os
import pty
import shlex
import sys

import pytest
from jobs import ROUNDEL_RUN, finish, read_until, sorted_lines


def test_a_script_runs_as_under_python(jobs):
    jobs.script("VALUE = 5", "tools/neighbour.py")
    script = jobs.script(
        """
        import neighbour
        comm = roundel.world()
        total = comm.allreduce(neighbour.VALUE)
        print(comm.rank, total, __name__, sys.argv, repr(sys.stdin.read()))
        """,
        "tools/app.py",
    )
    done = jobs.run(*ROUNDEL_RUN, "-n", 2, script, "-n", "a b", "--", "-m", input=b"text")
    argv = ["tools/app.py", "-n", "a b", "--", "-m"]
    assert sorted_lines(done) == [f"0 10 __main__ {argv} 'text'", f"1 10 __main__ {argv} ''"]


@pytest.mark.parametrize("target", [["-m", "package"], ["package"]], ids=["module", "folder"])
def test_a_module_or_folder_that_never_uses_roundel(jobs, target):
    jobs.script("print(__name__, sys.argv[1:])", "package/__main__.py")
    done = jobs.run(*ROUNDEL_RUN, "-n", 2, "--label", *target, "--label", "--", "x")
    assert sorted_lines(done) == [f"[{r}] __main__ ['--label', '--', 'x']" for r in range(2)]


def test_long_lines_written_in_pieces_stay_whole(jobs):
    script = jobs.script("""
        rank = roundel.world().rank
        for line in range(5):
            for piece in range(10):
                os.write(1, str(rank).encode() * 20_000)
            os.write(1, b"\\n")
        print("unfinished", end="")
    """)
    expected = [str(rank) * 200_000 for rank in range(3) for _ in range(5)] + ["unfinished"] * 3
    assert sorted_lines(jobs.run(*ROUNDEL_RUN, "-n", 3, script)) == expected


def test_a_prompt_shows_on_a_terminal(jobs):
    script = jobs.script("if roundel.world().rank == 0: print('hello', input('name? '))")
    ours, theirs = pty.openpty()
    with open(ours, "r+b", buffering=0) as terminal, open(theirs, "rb"):
        job = jobs.start(*ROUNDEL_RUN, "-n", 2, script, stdin=theirs, stdout=theirs)
        read_until(terminal, "name? ")
        terminal.write(b"there\n")
        read_until(terminal, "hello there")
        assert finish(job, None).returncode == 0


def test_descriptors_from_the_shell_reach_the_ranks(jobs):
    script = jobs.script("print(open(sys.argv[1]).read().strip())")
    done = jobs.run("bash", "-c", f"{shlex.join(ROUNDEL_RUN)} -n 1 {script} <(echo piped)")
    assert sorted_lines(done) == ["piped"]


def test_one_traceback_without_the_launchers_frames(jobs):
    script = jobs.script("""
        comm = roundel.world()
        if comm.rank == 2:
            1 / 0
        comm.barrier()
    """)
    done = jobs.run(*ROUNDEL_RUN, "-n", 4, script)
    assert done.returncode == 1
    assert done.stderr.count("Traceback") == done.stderr.count('File "') == 1
    assert done.stderr.endswith("roundel run: rank 2 raised ZeroDivisionError: division by zero\n")


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [
        ("sys.exit(7)", 7, "roundel run: rank 1 exited with status 7\n"),
        ("sys.exit('bad input')", 1, "bad input\nroundel run: rank 1 exited with status 1\n"),
        ("os.kill(os.getpid(), signal.SIGKILL)", 137, "rank 1 was killed by SIGKILL\n"),
        ("sys.exit(0)", 1, "rank 1 left early"),
        ("sys.excepthook = lambda *e: print('own', file=sys.stderr); 1 / 0", 1, "own\nroundel run"),
    ],
    ids=["status", "message", "signal", "early", "excepthook"],
)
def test_the_exit_status_is_the_first_causes(jobs, ending, status, words):
    script = jobs.script(f"comm = roundel.world()\nif comm.rank == 1: {ending}\ncomm.barrier()")
    done = jobs.run(*ROUNDEL_RUN, "-n", 2, "--grace", 50, script)
    assert done.returncode == status
    assert words in done.stderr


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "1 / 0", "sys.exit()"])
def test_a_rank_that_ends_before_it_joins(jobs, ending):
    script = jobs.script(f"""
        if sys.stdin.read():
            {ending}
        try:
            roundel.world().barrier()
        except roundel.RankFailedError as error:
            print("lost", error.rank)
    """)
    assert jobs.run(*ROUNDEL_RUN, "-n", 2, script, input=b"rank 0").stdout == "lost 0\n"


@pytest.mark.slow
def test_a_rank_that_is_held_up_as_it_starts_still_gets_its_grace(jobs):
    script = jobs.script("""
        if sys.stdin.read():
            sys.exit(3)
        stopped = "until grep -q stopped /proc/$PPID/status; do sleep 0.01; done"
        subprocess.Popen(["sh", "-c", f"{stopped}; sleep 1.6; kill -CONT $PPID"])
        os.kill(os.getpid(), signal.SIGSTOP)
        try:
            roundel.world().barrier()
        except roundel.RankFailedError as error:
            print("lost", error.rank)
    """)
    assert jobs.run(*ROUNDEL_RUN, "-n", 2, script, input=b"rank 0").stdout == "lost 0\n"


@pytest.mark.parametrize("end", ["MPI.COMM_WORLD.Abort(42)", "os._exit(42)", "sys.exit(42)"])
def test_a_hook_that_ends_the_rank_has_its_text_and_its_status(jobs, end):
    script = jobs.script(f"""
        from mpi4py import MPI
        def hook(kind, error, frames):
            sys.stderr.write(f"the hook saw {{error}}\\n")
            {end}
        sys.excepthook = hook
        if MPI.COMM_WORLD.rank == 1:
            raise ValueError("this")
        MPI.COMM_WORLD.Barrier()
    """)
    done = jobs.run(*ROUNDEL_RUN, "-n", 2, "--grace", 50, "--mpi4py", script)
    assert done.returncode == 42
    assert done.stderr.startswith("the hook saw this\n")
    assert done.stderr.count("the hook saw") == 1


def test_keep_going_lets_survivors_finish_and_still_tells(jobs):
    script = jobs.script("""
        comm = roundel.world()
        if comm.rank == 1:
            os._exit(5)
        try:
            comm.barrier()
        except roundel.RankFailedError:
            print(comm.shrink().allreduce(1))
    """)
    done = jobs.run(*ROUNDEL_RUN, "-n", 3, "--keep-going", script)
    assert (done.returncode, done.stdout) == (5, "2\n2\n")
    assert done.stderr == "roundel run: rank 1 exited with status 5\n"


def test_timeout(jobs):
    script = jobs.script("c = roundel.world()\ntime.sleep(600) if c.rank else c.barrier()")
    done = jobs.run(*ROUNDEL_RUN, "-n", 2, "--timeout", "100ms", script)
    assert done.returncode == 1
    assert "rank 0 raised TimeoutError" in done.stderr


def test_mpi4py_is_the_stand_in_on_request(jobs):
    script = jobs.script("""
        from mpi4py import MPI
        from roundel import MPI as stand_in
        print(MPI is stand_in, MPI.COMM_WORLD.size)
    """)
    assert sorted_lines(jobs.run(*ROUNDEL_RUN, "-n", 2, "--mpi4py", script)) == ["True 2"] * 2


@pytest.mark.parametrize("given", [None, "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"])
def test_ranks_share_the_cores_unless_the_user_has_chosen(jobs, given):
    jobs.environment = {k: v for k, v in jobs.environment.items() if "_NUM_THREADS" not in k}
    script = jobs.script("print({k: v for k, v in os.environ.items() if '_NUM_THREADS' in k})")
    chosen = {given: "3"} if given else {}
    share = {"OMP_NUM_THREADS": str(max(1, len(os.sched_getaffinity(0)) // 2))}
    done = jobs.run(*ROUNDEL_RUN, "-n", 2, script, env=chosen)
    assert sorted_lines(done) == [str(chosen or share)] * 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-n", "0", "app.py"], "at least 1"),
        (["-n", "1000000000", "app.py"], "at most 1024 ranks"),
        (["-n", "2"], "name a script"),
        (["-n", "2", "absent.py"], "no file 'absent.py'"),
        (["-n", "2", "/elsewhere/python", "app.py"], "/elsewhere/python -m roundel run"),
        (["-n", "2", "python", "-i", "app.py"], "python's option -i"),
        (["-n", "2", "sh"], "is not a Python script"),
        (["-n", "2", "--timeout", "0", "app.py"], "positive"),
        (["-n", "2", "--grace", "-1", "app.py"], "--grace must be"),
        (["-n", "2", "-m", "absent"], "No module named absent"),
        (["-n", "2", "app.py"], "SyntaxError: "),
    ],
)
def test_mistakes_are_named_once(jobs, words, message):
    jobs.script("def")
    done = jobs.run(*ROUNDEL_RUN, *words)
    assert done.returncode != 0
    lines = [line for line in done.stderr.splitlines() if "rank " not in line]
    assert sum(message in line for line in lines) == 1, done.stderr
    assert "Traceback" not in done.stderr


def test_the_launcher_imports_nothing_heavy(jobs):
    script = jobs.script(f"""
        from roundel.cli import main
        main(["run", "-n", "1", "--mpi4py", {jobs.script("", "empty.py")!r}])
        print(sorted({{"numpy", "cloudpickle", "rich"}} & set(sys.modules)))
    """)
    assert sorted_lines(jobs.run(sys.executable, script)) == ["[]"]


def test_the_forms_that_users_of_mpiexec_type(jobs):
    code = "import sys; print(sys.argv[1:], sys.stdout.write_through, __debug__, sys.warnoptions)"
    tool = jobs.folder / "bin" / "tool"
    tool.parent.mkdir()
    tool.write_text(f"#!{sys.executable}\n{code}")
    tool.chmod(0o755)
    env = {"PATH": f"{tool.parent}:{os.environ['PATH']}"}
    for words, expected in [
        (["tool", "-c"], "['-c'] False True []"),
        (["-c", code, "-m", "x"], "['-m', 'x'] False True []"),
        (["python3", "-uO", "-W", "error", "bin/tool", "-u"], "['-u'] True False ['error']"),
    ]:
        done = jobs.run(*ROUNDEL_RUN, "-n", 2, *words, env=env)
        assert sorted_lines(done) == [expected] * 2
