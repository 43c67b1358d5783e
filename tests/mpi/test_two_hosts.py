"""Ranks on two hosts, which are network namespaces. The link's counters show what crossed it."""

import subprocess
import sys
import time
from pathlib import Path

import pytest
from jobs import finish, sorted_lines

ROOT = Path(__file__).resolve().parents[2]
ROWS = 40_000
BLOCK = 8 * ROWS

PROGRAM = f"""
sys.path.insert(0, {str(ROOT / "tests")!r})
from oracle import MODES, REDUCING, Trial, compose
from roundel.algorithms.collectives import COLLECTIVES
comm = roundel.world()
for turn, collective in enumerate(COLLECTIVES):
    for shift, rows in enumerate([3, {ROWS}], turn):
        op = compose if collective in REDUCING and turn % 2 else np.add
        Trial(comm, collective, rows, op=op, root=shift % comm.size).run(MODES[shift % 3])
near = [rank for rank, place in enumerate(comm._group.job.cluster.local_ranks) if place >= 0]
os.write(1, f"{{comm.rank}} {{near}}\\n".encode())
"""


@pytest.fixture
def run(hosts, jobs):
    """Gives a finished job, and the bytes that each host sent during it."""

    def run(ranks, source, **options):
        before = hosts.sent()
        script = jobs.script(f"import numpy as np\n{source}")
        done = jobs.run(*hosts.command(ranks, sys.executable, script, **options))
        return done, [now - then for now, then in zip(hosts.sent(), before, strict=True)]

    return run


@pytest.mark.parametrize(
    ("ranks", "interleaved", "teams"),
    [
        ((2, 2), False, [[0, 1], [2, 3]]),
        pytest.param((2, 2), True, [[0, 2], [1, 3]], marks=pytest.mark.slow),
        pytest.param((1, 4), False, [[0], [1, 2, 3, 4]], marks=pytest.mark.slow),
    ],
)
def test_every_collective(run, ranks, interleaved, teams):
    done, sent = run(ranks, PROGRAM, interleaved=interleaved)
    assert sorted_lines(done) == sorted(f"{rank} {team}" for team in teams for rank in team)
    assert done.stderr == ""
    assert min(sent) > 4 * BLOCK, "the alltoall alone has this much for the other host"


def test_only_what_is_for_the_other_host_crosses_the_link(run):
    source = "roundel.world().alltoall(np.ones((4, 2**22), np.uint8))"
    done, sent = run((2, 2), source)
    assert done.returncode == 0, done.stderr
    for count in sent:
        assert 4 < count / 2**22 < 4.1


@pytest.mark.slow
@pytest.mark.parametrize("interleaved", [False, True])
def test_a_large_allreduce_crosses_the_link_once(two_hosts_script, hosts, interleaved):
    for share in two_hosts_script.link_volume(hosts, (4, 4), interleaved, calls=1):
        assert 1 < share <= 1.1


@pytest.mark.slow
def test_an_exception_on_one_host_ends_the_other(run, jobs):
    done, _ = run((2, 2), "1 / 0 if roundel.world().rank == 3 else time.sleep(100)")
    assert done.returncode != 0
    assert "ZeroDivisionError" in done.stderr
    assert jobs.leftovers() == []


@pytest.mark.thorough
def test_the_benchmark_prints_its_table_and_removes_its_hosts(two_hosts_script, jobs):
    script = ROOT / "benchmarks" / "two_hosts.py"
    job = jobs.start(sys.executable, script, "--sizes", "8,1M", "--time", "10ms")

    def has_hosts():
        return f"roundel-{job.pid}-" in subprocess.check_output(["ip", "netns"], text=True)

    while not has_hosts():
        assert job.poll() is None
        time.sleep(0.05)
    done = finish(job)
    assert done.returncode == 0, done.stderr
    assert "| Call | 8 B | 1 MiB |" in done.stdout and "times the vector on the link" in done.stdout
    assert not has_hosts()


@pytest.mark.slow
def test_each_host_has_its_own_shared_array(run):
    source = """
comm = roundel.world()
array, here = comm.shared(4, int), comm.split_by_host()
array[comm.rank] = 1
comm.barrier()
try:
    comm.shared(4 + comm.rank % 2)
except roundel.MismatchError:
    os.write(1, f"{comm.rank} {array} {here.allgather(comm.rank)}\\n".encode())
"""
    done, _ = run((2, 2), source, interleaved=True)
    even, odd = "[1 0 1 0] [0 2]", "[0 1 0 1] [1 3]"
    assert sorted_lines(done) == [f"0 {even}", f"1 {odd}", f"2 {even}", f"3 {odd}"]
