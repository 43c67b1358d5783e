"""Sockets, nodes and caches, on sysfs trees with the numbering of real servers."""

import ctypes
import json
import os
import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import roundel
from roundel.engine import segment
from roundel.engine.native import group_of
from roundel.host import cgroups, cpu, memory
from roundel.host.topology import Place, census, domains, place_of, share_out
from roundel.runtime.settings import keep_near_owners

# Physical cores, threads in each, and the socket, node and last cache of each physical core.
SERVERS = {
    "chiplets": (64, 2, lambda core: (core // 32, core // 16, core // 4)),  # as EPYC with NPS2
    "interleaved": (24, 2, lambda core: (core % 2,) * 3),  # as Xeons in Dell's numbering
    "clustered": (32, 1, lambda core: (core // 16, core // 8, core // 16)),  # nodes inside a cache
}


def as_list(cores):
    starts = [core for core in cores if core - 1 not in cores]
    ends = [core for core in cores if core + 1 not in cores]
    return ",".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(starts, ends, strict=True))


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    built = {}
    for name, (count, threads, locate) in SERVERS.items():
        root = tmp_path_factory.mktemp(name)
        where = {cpu: (*locate(cpu % count), cpu % count) for cpu in range(count * threads)}
        for number, own in where.items():
            socket, node, cache, core = (
                as_list([other for other in where if where[other][level] == own[level]])
                for level in range(4)
            )
            files = {
                "topology/core_siblings_list": socket,
                "topology/thread_siblings_list": core,
                f"node{own[1]}/cpulist": node,
                "cache/index2/level": 2,
                "cache/index2/shared_cpu_list": core,
                "cache/index3/level": 3,
                "cache/index3/shared_cpu_list": cache,
            }
            for path, text in files.items():
                (file := root / f"cpu{number}" / path).parent.mkdir(parents=True, exist_ok=True)
                file.write_text(f"{text}\n")
        built[name] = str(root), where
    return built


def test_a_place_names_only_the_levels_that_hold_all_its_cores(servers):
    sysfs, where = servers["chiplets"]
    assert place_of({53, 117}, sysfs) == Place(socket=32, node=3, cache=52, core=53)
    assert place_of({53, 56}, sysfs) == Place(32, 3, None, None)
    assert place_of(where, sysfs) == Place(None, None, None, None)
    assert census(where, sysfs) == {"sockets": 2, "nodes": 4, "caches": 16, "cores": 64}


@pytest.mark.parametrize("name", SERVERS)
def test_ranks_get_cores_of_their_own_and_fill_the_sockets_evenly(servers, name):
    sysfs, where = servers[name]
    physical = SERVERS[name][0]
    for ranks in 2, 3, 6, physical - 1, physical, len(where), 2 * len(where):
        shares = share_out(ranks, where, sysfs)
        users = Counter(core for share in shares for core in share)
        assert (len(shares), users.keys()) == (ranks, where.keys())
        assert max(users.values()) == -(-ranks // len(where))
        sockets = [socket for share in shares for socket in {where[core][0] for core in share}]
        assert sockets == [0] * (ranks // 2) + [1] * (ranks - ranks // 2)
        if ranks <= physical:
            assert sum(len({where[core][3] for core in share}) for share in shares) == physical


@pytest.mark.parametrize(
    ("name", "ranks", "groups"),
    [
        ("chiplets", 128, 16),
        ("chiplets", 16, 4),
        ("chiplets", 4, 2),
        ("chiplets", 2, None),
        ("interleaved", 48, 2),
        ("clustered", 32, 4),
    ],
)
def test_the_level_with_the_most_even_split_makes_the_groups(servers, name, ranks, groups):
    sysfs, where = servers[name]
    places = [place_of(share, sysfs) for share in share_out(ranks, where, sysfs)]
    assert domains(places) == (groups and tuple(rank * groups // ranks for rank in range(ranks)))
    assert domains([*places[1:], place_of(where, sysfs)]) is None


def test_without_sysfs_a_machine_is_flat(tmp_path):
    assert share_out(2, {1, 3, 4, 9}, str(tmp_path)) == [{1, 3}, {4, 9}]
    assert domains([place_of([core], str(tmp_path)) for core in range(8)]) is None


def test_two_level_algorithms_are_right_among_ranks_pinned_to_two_sockets(ranks):
    def main(world):
        job = group_of(world).job
        settings = job.settings
        job.settings = settings._replace(places=[Place(n % 2, 0, 0, n) for n in range(6)])
        with world.split(0, key=-world.rank) as comm:
            job.settings = settings
            assert group_of(comm).setting.domains == (0, 1) * 3
            x = np.arange(12) + comm.rank
            assert "pinned to 2 domains" in comm.explain("allreduce", x)
            everyone = np.arange(12) + np.arange(6)[:, None]
            for name in "two_level", "two_level_lanes":
                assert np.array_equal(comm.allreduce(x, algorithm=name), everyone.sum(0))
                assert np.array_equal(comm.allgather(x, algorithm=name), everyone.ravel())
                assert np.array_equal(comm.bcast(x.copy(), root=3, algorithm=name), everyone[3])

    ranks(6, main)


def test_quotas_of_both_versions_count_and_round_up(tmp_path, monkeypatch):
    files = {
        "groups": "5:cpu,cpuacct:/batch/job\n4:cpuset:/other\n0::/pod/app\n",
        "cpu,cpuacct/batch/cpu.cfs_quota_us": "-1\n",
        "cpu,cpuacct/batch/cpu.cfs_period_us": "100000\n",
        "cpu,cpuacct/batch/job/cpu.cfs_quota_us": "400000\n",
        "cpu,cpuacct/batch/job/cpu.cfs_period_us": "50000\n",
        "pod/cpu.max": "250000 100000\n",
        "pod/app/cpu.max": "max 100000\n",
    }
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    limits = cgroups.core_limits(f"{tmp_path}/groups", str(tmp_path))
    assert limits == [8, 2.5]
    monkeypatch.setattr(cgroups, "core_limits", lambda: limits)
    assert (cpu.within_quota(range(64)), cpu.within_quota(range(2))) == (3, 2)


def test_a_ranks_inbox_keeps_the_policy_of_its_node():
    fd = segment.create(2, b"")
    layout = segment.Segment(fd).layout
    keep_near_owners(fd, [Place(0, None, 0, 0), Place(0, 0, 0, 1)])
    pages = memory.map_shared(fd, layout.boards)
    os.close(fd)
    get_mempolicy, policies = {"x86_64": 239, "aarch64": 236}.get(os.uname().machine), []
    for rank in range(2):
        address = (
            np.frombuffer(pages, "u1").ctypes.data
            + layout.inboxes
            + rank * 2 * layout.channel_bytes
        )
        mode = ctypes.c_int(-1)
        arguments = ctypes.byref(mode), None, *map(ctypes.c_long, (0, address, 2))  # MPOL_F_ADDR
        if not get_mempolicy or ctypes.CDLL(None).syscall(get_mempolicy, *arguments):
            pytest.skip("this kernel has no NUMA policies, or hides them")
        policies.append(mode.value)
    assert policies == [0, 1]  # the default, and a preferred node


REPORT = """
import json, os, pickle, roundel
from roundel.engine.native import group_of
with {join} as comm:
    crowded = group_of(comm).job.cluster.crowded
    found = comm.objects.allgather([sorted(os.sched_getaffinity(0)), crowded])
    if comm.rank == 0:
        print(json.dumps(found))
"""
needs_two_cores = pytest.mark.skipif(cpu.within_quota(cpu.affinity()) < 2, reason="one core")


@needs_two_cores
def test_bind_pins_each_rank(tmp_path):
    (script := tmp_path / "app.py").write_text(REPORT.format(join="roundel.world().dup()"))
    command = [sys.executable, "-m", "roundel", "run", "-n", "2", "--bind", script]
    found = json.loads(subprocess.check_output(command, timeout=60))
    assert found == [[sorted(share), False] for share in share_out(2, cpu.affinity())]
    assert not set(found[0][0]) & set(found[1][0])


@needs_two_cores
@pytest.mark.parametrize("apart", [True, False])
def test_ranks_that_a_wrapper_has_bound_are_crowded_only_on_one_core(apart):
    cores = sorted(cpu.affinity())[:2] if apart else [min(cpu.affinity())] * 2
    ticket, started = pickle.dumps(roundel.invite(ranks=2)), []
    for rank, core in enumerate(cores):
        code = REPORT.format(join=f"roundel.join(pickle.loads({ticket}), {rank})")
        command = ["taskset", "-c", str(core), sys.executable, "-c", code]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE))
    outputs = [each.communicate(timeout=90)[0] for each in started]
    assert json.loads(outputs[0]) == [[[core], not apart] for core in cores]


@needs_two_cores
def test_the_launchers_cores_count_through_a_bound_wrapper():
    code = "from roundel.host import cpu; print(cpu.usable_cores())"
    wrapper = ["taskset", "-c", str(min(cpu.affinity())), "sh", "-c", '"$@"; true', "sh"]
    command, variables = [*wrapper, sys.executable, "-c", code], os.environ | {"PMI_RANK": "0"}
    found = subprocess.check_output(command, env=variables, timeout=60)
    assert int(found) == cpu.within_quota(cpu.affinity())
