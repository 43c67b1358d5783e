"""Starting and ending process groups under each launcher."""

import re
import runpy
import shutil
import socket
import sys
import textwrap
import tomllib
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


@pytest.fixture
def entry_points(jobs):
    """Those of this checkout, whichever the installed package has."""
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    (info := jobs.folder / "site" / "roundel_entry_points-0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: roundel_entry_points\nVersion: 0\n")
    (info / "entry_points.txt").write_text(
        "".join(f"[{group}]\nroundel = {each['roundel']}\n" for group, each in groups.items())
    )
    path = filter(None, [str(info.parent), jobs.environment.get("PYTHONPATH")])
    jobs.environment.update(PYTHONPATH=":".join(path), GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")


@pytest.fixture
def torchrun_on_two_hosts(jobs, entry_points):
    tools = runpy.run_path(str(ROOT / "scripts" / "on_two_hosts.py"))
    if reason := tools["obstacle"]():
        pytest.skip(reason)

    def run(ranks, case):
        program = Path(__file__).with_name("torch_hosts.py")
        with tools["two_hosts"]() as hosts:
            agents = [
                jobs.start(*hosts.torchrun(host, ranks[host], program, case)) for host in (0, 1)
            ]
            for agent in agents:  # PyTorch is imported many times over
                agent.wait(240)
            done = list(map(finish, agents))
        return sorted(line for each in done for line in each.stdout.splitlines()), done

    return run


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_torchrun_on_two_hosts_trains_as_gloo_and_notices_a_death(torchrun_on_two_hosts):
    lines, done = torchrun_on_two_hosts((2, 2), "kill")
    expected = [f"{rank} sent MiB: 2" for rank in range(4)]
    expected += [f"{rank} RankFailedError 3 True" for rank in range(3)]
    assert lines == sorted(expected), [each.stderr for each in done]


@pytest.mark.thorough
def test_torchrun_on_two_hosts_whose_link_fails(torchrun_on_two_hosts):
    lines, done = torchrun_on_two_hosts((1, 1), "cut")
    # Rank 1 has all that it needs by the time it cuts the link.
    assert lines == ["0 TimeoutError  True"], [each.stderr for each in done]


@pytest.mark.thorough
def test_torchrun_on_two_hosts_ends_well(torchrun_on_two_hosts):
    lines, done = torchrun_on_two_hosts((1, 2), "end")
    assert lines == ["0 3.0", "1 3.0", "2 3.0"], [each.stderr for each in done]
    assert [each.returncode for each in done] == [0, 0]


@pytest.mark.slow
def test_the_name_alone_is_enough_and_costs_others_nothing(jobs, entry_points):
    app = jobs.script("""
        import pytest, torch, torch.distributed as dist
        from torch.distributed import monitored_barrier

        with pytest.raises(ValueError, match="RANK expected"):
            dist.init_process_group("gloo")
        dist.init_process_group("cpu:gloo", store=dist.HashStore(), rank=0, world_size=1)
        assert dist.group.WORLD._get_backend_name() == "gloo"
        assert not {"roundel.engine", "roundel.compat.pytorch.patches"} & sys.modules.keys()
        group = dist.new_group(backend="cpu:roundel,cuda:gloo")
        monitored_barrier(group)
        print(group.name(), *group._device_types)
        dist.destroy_process_group()
        dist.init_process_group("roundel")  # by mpiexec's variables
        print(dist.group.WORLD.name())
    """)
    done = jobs.run(sys.executable, app, env={"PMI_RANK": "0", "PMI_SIZE": "1"})
    assert sorted_lines(done) == ["roundel", "roundel cpu cuda"]


@pytest.mark.parametrize("version", ["2.12.0", "2.13.0", "3.0.0a0+git", "unknown"])
def test_importing_any_pytorch_works(jobs, version):
    """These have nothing that Roundel looks for."""
    (folder := jobs.folder / "other" / "torch").mkdir(parents=True)
    (folder / "distributed.py").write_text("def is_available(): return True")
    (folder / "__init__.py").write_text(
        f"__version__ = {version!r}\n"
        "from . import distributed\n"
        "from roundel.compat.pytorch.hooks import install\n"
        "install()\n"
    )
    app = jobs.script(f"""
        sys.path.insert(0, {str(folder.parent)!r})
        import torch

        try:
            import roundel.torch
        except ImportError as error:
            print(error)
    """)
    (line,) = sorted_lines(jobs.run(sys.executable, app))
    assert line.startswith(f"this Roundel doesn't work with PyTorch {version},")


@pytest.mark.slow
def test_accel_takes_the_gloo_groups_of_spawned_children(jobs, entry_points, master):
    app = jobs.script("""
        import torch, torch.distributed as dist, torch.multiprocessing as mp

        def main(rank):
            dist.init_process_group("gloo", rank=rank, world_size=2)
            groups = dist.group.WORLD, dist.new_group(), dist.new_group(backend="cpu:gloo")
            x = torch.ones(1)
            for group in groups:
                dist.all_reduce(x, group=group)
            dist.monitored_barrier()
            names = [f"{dist.get_backend(group)}/{group.name()}" for group in groups]
            os.write(1, f"{x.item()} {' '.join(names)}\\n".encode())
            dist.destroy_process_group()

        if __name__ == "__main__":
            mp.spawn(main, nprocs=2)
    """)
    done = jobs.run(sys.executable, "-m", "roundel.accel", app, env=master)
    assert sorted_lines(done) == ["8.0 gloo/roundel gloo/roundel cpu:gloo/roundel"] * 2


@pytest.mark.thorough
def test_accel_under_torchrun_with_no_backend_named(jobs, master):
    app = jobs.script("""
        import torch, torch.distributed as dist

        dist.init_process_group()
        dist.all_reduce(x := torch.ones(1))
        os.write(1, f"{x.item()} {dist.group.WORLD.name()}\\n".encode())
    """)
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"
    address = "--master-addr=127.0.0.1", f"--master-port={master['MASTER_PORT']}"
    done = jobs.run(*torchrun, *address, "-m", "roundel.accel", app)
    assert sorted_lines(done) == ["2.0 roundel"] * 2


@pytest.mark.thorough
@pytest.mark.parametrize("autoload", "01")
def test_accelerate_under_roundel_run(jobs, entry_points, autoload):
    if not find_spec("accelerate"):
        pytest.skip("needs Accelerate")
    app = jobs.script("""
        import accelerate, torch

        accelerator = accelerate.Accelerator(cpu=True)
        total = accelerator.reduce(torch.tensor(accelerator.process_index + 1))
        os.write(1, f"{accelerator.num_processes} {total}\\n".encode())
        accelerator.end_training()
    """)
    done = jobs.run(*ROUNDEL_RUN, "-n", 2, app, env={"TORCH_DEVICE_BACKEND_AUTOLOAD": autoload})
    assert sorted_lines(done) == ["2 3"] * 2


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
    assert sum(bool(re.search(r"s \| \**[\d.]+x", line)) for line in sorted_lines(done)) == rows
