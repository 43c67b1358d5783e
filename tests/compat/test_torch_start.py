"""Starting and ending process groups under each launcher."""

import re
import runpy
import shutil
import socket
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest
from jobs import ROUNDEL_RUN, finish, sorted_lines, with_a_short_backlog

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")

ROOT = Path(__file__).resolve().parents[2]
PRELUDE = """
from datetime import timedelta
import torch, torch.distributed as dist, torch.multiprocessing as mp
import roundel.torch

def say(*words):
    os.write(1, f"{' '.join(map(str, words))}\\n".encode())

def total(group=None):
    dist.all_reduce(x := torch.tensor([dist.get_rank() + 1]), group=group)
    return x.item()

def forks(main, size):
    '''Ranks that outlive each other's failures, and share one import of PyTorch.'''
    ranks = [mp.get_context("fork").Process(target=main, args=(r,)) for r in range(size)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()

def init(rank, size, backend="roundel", **options):
    url = f"file://{os.getcwd()}/store"
    dist.init_process_group(backend, url, rank=rank, world_size=size, **options)
"""
TWICE = """
for round in range(2):
    dist.init_process_group("roundel")
    say(round, dist.get_rank(), total(), total(dist.new_group()))
    if round == 0:
        dist.destroy_process_group()
dist.all_reduce(torch.ones(1), async_op=True).get_future().then(lambda _: say("last"))
"""
TWICE_SAYS = ["0 0 3 3", "0 1 3 3", "1 0 3 3", "1 1 3 3", "last", "last"]


@pytest.fixture
def script(jobs):
    jobs.environment.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    return lambda source: jobs.script(PRELUDE + textwrap.dedent(source))


@pytest.fixture
def master():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}


@pytest.mark.slow
def test_roundel_run(jobs, script):
    assert sorted_lines(jobs.run(*ROUNDEL_RUN, "-n", 2, script(TWICE))) == TWICE_SAYS


def test_torchrun_whose_store_outlives_the_group(jobs, script, master):
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"
    address = "--master-addr=127.0.0.1", f"--master-port={master['MASTER_PORT']}"
    assert sorted_lines(jobs.run(*torchrun, *address, script(TWICE))) == TWICE_SAYS


@pytest.mark.skipif(not shutil.which("mpiexec"), reason="needs mpiexec")
@pytest.mark.parametrize(
    "how", ["bare", *(pytest.param(h, marks=pytest.mark.thorough) for h in ("master", "over MPI"))]
)
def test_mpiexec(jobs, script, master, how):
    if how == "over MPI" and not find_spec("mpi4py"):
        pytest.skip("needs mpi4py")
    env = {"bare": {}, "master": master, "over MPI": {"ROUNDEL_ROUTE": "mpi"}}[how]
    done = jobs.run("mpiexec", "-n", 2, sys.executable, script(TWICE), env=env)
    assert sorted_lines(done) == TWICE_SAYS


@pytest.mark.thorough
@pytest.mark.parametrize(
    "start",
    [
        'dist.init_process_group("roundel")',
        'init(int(os.environ["PMI_RANK"]), 3)',
    ],
)
def test_mpiexec_on_two_hosts(jobs, script, start):
    tools = runpy.run_path(str(ROOT / "scripts" / "on_two_hosts.py"))
    if reason := tools["obstacle"]():
        pytest.skip(reason)
    app = script(f"""
        {start}
        ends, rank = dist.new_group([0, 2]), dist.get_rank()
        x = torch.full((100_000,), rank + 1.0)
        dist.all_reduce(x, async_op=True).get_future().wait()
        say(rank, x.unique().item(), rank == 1 or total(ends))
    """)
    with tools["two_hosts"]() as hosts:
        done = jobs.run(*hosts.command((2, 1), sys.executable, app))
        assert min(hosts.sent()) > 400_000
    assert sorted_lines(done) == ["0 6.0 4", "1 6.0 True", "2 6.0 4"]


@pytest.mark.thorough
def test_spawn_and_many_new_groups_on_one_port(jobs, script, master):
    app = script("""
        import gc, threading

        def main(rank):
            held = []
            for round in range(6):
                dist.init_process_group("roundel", rank=rank, world_size=2)
                assert dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()[0] == 2
                time.sleep(0.1 * (rank == round % 2))
                dist.destroy_process_group()
                gc.collect()
                maps = open("/proc/self/maps").read().count("memfd:")
                held.append((maps, threading.active_count()))
            say(rank, set(held))

        if __name__ == "__main__":
            mp.spawn(main, nprocs=2)
    """)
    assert sorted_lines(jobs.run(sys.executable, app, env=master)) == ["0 {(0, 1)}", "1 {(0, 1)}"]


def test_beside_gloo_and_with_a_killed_rank(jobs, script):
    app = script("""
        def main(rank):
            init(rank, 3, "gloo")
            pair, everyone = (dist.new_group(r, backend="roundel") for r in ([1, 2], None))
            say(rank, total(everyone), rank and total(pair))
            dist.barrier()
            if rank == 2:
                time.sleep(0.2)
                os.kill(os.getpid(), signal.SIGKILL)
            try:
                total(everyone)
            except roundel.RankFailedError as error:
                say(rank, "lost", error.rank, isinstance(error, dist.DistBackendError))
            dist.destroy_process_group()

        forks(main, 3)
    """)
    expected = ["0 6 0", "0 lost 2 True", "1 6 5", "1 lost 2 True", "2 6 5"]
    assert sorted_lines(jobs.run(sys.executable, app)) == expected


def test_an_uncaught_exception_reaches_the_peer(jobs, script):
    app = script("""
        init(rank := int(sys.argv[1]), 2)
        if rank:
            dist.irecv(torch.empty(1), 0).get_future()
            raise ValueError("no data")
        total()
    """)
    peer, cause = map(finish, [jobs.start(sys.executable, app, rank) for rank in (0, 1)])
    assert (peer.returncode, cause.returncode) == (1, 1)
    assert "RankFailedError: rank 1 raised ValueError: no data" in peer.stderr


@pytest.mark.thorough
def test_ranks_that_never_come_and_keys_that_they_left(jobs, script):
    app = script("""
        def main(rank):
            store = dist.FileStore("store")
            for turn in range(3):
                if turn == rank:
                    try:
                        limit = timedelta(seconds=0.2)
                        dist.init_process_group("roundel", None, limit, 3, rank, store)
                    except TimeoutError as error:
                        say(error)
                    dist.distributed_c10d._world.group_count = 0
                    store.set(f"turn {turn}", "")
                store.wait([f"turn {turn}"])
            time.sleep(0.1 * (rank == 0))
            dist.init_process_group("roundel", None, None, 3, rank, store)
            say("then", total())

        try:
            dist.init_process_group("roundel")
        except ValueError as error:
            say("with no launcher:", "RANK expected" in str(error))
        dist.distributed_c10d._world.group_count = 0
        forks(main, 3)
    """)
    lines = sorted_lines(jobs.run(sys.executable, app))
    assert "ranks 1 and 2 did not join the process group within 0.2 s" in lines
    assert lines[3:] == [*["then 6"] * 3, "with no launcher: True"]


@pytest.mark.thorough
def test_ranks_that_share_no_memory_are_told_so(jobs, script):
    apart = "unshare", "--map-root-user", "--net"
    if not shutil.which("unshare") or subprocess.run([*apart, "true"]).returncode:
        pytest.skip("needs to make a network namespace")
    app = script("init(int(sys.argv[1]), 2)")
    ranks = [jobs.start(sys.executable, app, 0), jobs.start(*apart, sys.executable, app, 1)]
    for done in map(finish, ranks):
        assert "rank 1 can't share memory with rank 0" in done.stderr
        assert "mpiexec" in done.stderr


@pytest.mark.slow
def test_more_ranks_than_the_listen_backlog(jobs, script):
    app = script("""
        def main(rank):
            init(rank, 4, timeout=timedelta(seconds=20))
            say(total())
        forks(main, 4)
    """)
    assert sorted_lines(jobs.run(*with_a_short_backlog(), sys.executable, app)) == ["10"] * 4


def test_cuda_tensors_are_staged(jobs, script):
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    app = script("""
        dist.init_process_group("roundel")
        x = torch.full((3,), dist.get_rank() + 1.0, device="cuda")
        dist.all_gather(outs := [torch.empty_like(x) for _ in range(2)], x)
        dist.all_reduce(x, dist.ReduceOp.AVG, async_op=True).get_future().wait()
        say(x.device.type, x.tolist(), torch.cat(outs).tolist())
    """)
    line = "cuda [1.5, 1.5, 1.5] [1.0, 1.0, 1.0, 2.0, 2.0, 2.0]"
    assert sorted_lines(jobs.run(*ROUNDEL_RUN, "-n", 2, app)) == [line, line]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("path", "options", "rows"),
    [
        ("examples/torch_training.py", "--steps 2", 3),
        ("benchmarks/torch_gloo.py", "--sizes 8,40k --seconds 0", 8),
    ],
)
def test_the_programs_behind_the_figures(jobs, script, path, options, rows):
    done = jobs.run(*ROUNDEL_RUN, "-n", 2, ROOT / path, *options.split())
    assert sum(bool(re.search(r"s \| [\d.]+x", line)) for line in sorted_lines(done)) == rows
