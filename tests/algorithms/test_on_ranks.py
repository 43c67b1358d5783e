"""Every algorithm, on real processes, against NumPy."""

import dataclasses
import itertools
import time

import numpy as np
import pytest
from oracle import MODES, REDUCING, Trial, compose

from roundel import catalog
from roundel.algorithms.collectives import COLLECTIVES
from roundel.schedule import Setting

MIB = 2**20 // 8  # in rows


def sizes(*quick, thorough=()):
    """1 to 9 ranks and 16, where all but `quick` are marked as slow."""
    marks = {size: () if size in quick else pytest.mark.slow for size in [*range(1, 10), 16]}
    marks |= dict.fromkeys(thorough, pytest.mark.thorough)
    return [pytest.param(size, marks=mark) for size, mark in marks.items()]


def usable(comm, collective):
    algorithms = catalog(collective).values()
    return [one for one in algorithms if not one.unmet(Setting(comm.size))]


def operator_for(algorithm, turn):
    ordered = algorithm.collective in REDUCING and not algorithm.commutative
    return compose if ordered and turn % 2 else np.add


def run_small(comm, collective):
    """Each mode, in place and not. Lengths, operators and roots shift with the size."""
    for algorithm in usable(comm, collective):
        for turn, (in_place, mode) in enumerate(itertools.product([False, True], MODES), comm.size):
            rows = [0, 1, 37, 700, 5][turn % 5]
            op, root = operator_for(algorithm, turn), turn // 2 % comm.size
            trial = Trial(comm, collective, rows, op=op, root=root, in_place=in_place)
            trial.run(mode, rounds=1 + (mode == "persistent"), algorithm=algorithm.name)


@pytest.mark.parametrize("collective", COLLECTIVES)
@pytest.mark.parametrize("size", sizes(1, 2, 3, 4, 5, 8))
def test_small_arrays(ranks, size, collective):
    ranks(size, run_small, collective)


def run_large(comm, collective, mib):
    """Arrays of about `mib` MiB, in place and not."""
    split = "gather" in collective or "scatter" in collective or "alltoall" in collective
    rows = int(mib * MIB) // (comm.size if split else 1) + 3
    for count, algorithm in enumerate(usable(comm, collective)):
        for turn, in_place in enumerate([False, True], count + comm.size):
            op, root = operator_for(algorithm, turn), turn % comm.size
            trial = Trial(comm, collective, rows, op=op, root=root, in_place=in_place)
            trial.run(MODES[turn % 3], algorithm=algorithm.name)


@pytest.mark.parametrize("collective", [name for name in COLLECTIVES if name != "barrier"])
@pytest.mark.parametrize("size", sizes(2, 3, thorough=(6, 7, 8, 9, 16)))
def test_large_arrays(ranks, size, collective):
    ranks(size, run_large, collective, 3 if size <= 3 else 2)


def placed(algorithm, hosts):
    """`algorithm` as it would run on these hosts, but among the ranks at hand."""

    def write(s):
        s.schedule.setting = s.schedule.setting._replace(hosts=hosts)
        algorithm(s)

    return dataclasses.replace(algorithm, write=write)


def run_two_level(comm, hosts):
    for collective in COLLECTIVES:
        for found in usable(comm, collective):
            if not found.name.startswith("two_level"):
                continue
            algorithm = placed(found, hosts)
            for turn, rows in enumerate([0, 37, 1, 20_000]):
                op, root = operator_for(algorithm, turn), 3 * turn % comm.size
                trial = Trial(comm, collective, rows, op=op, root=root, in_place=turn > 1)
                trial.run(MODES[turn % 3], algorithm=algorithm)


@pytest.mark.parametrize("hosts", [(0, 1, 0, 1), (0, 0, 0, 1, 1), (0, 0, 1, 1, 2, 2, 0)], ids=str)
def test_two_level_algorithms_in_uneven_and_interleaved_placements(ranks, hosts):
    ranks(len(hosts), run_two_level, hosts)


def run_between_groups(comm, first):
    side = int(comm.rank >= first)
    inter = comm.intercomm(bool(side))
    groups = first, comm.size - first
    for collective in COLLECTIVES:
        for algorithm in catalog(collective, inter=True).values():
            for turn, rows in enumerate([0, 1, 37, 20_000, 3, 700], first):
                root_side = turn // 2 % 2
                where = {"side": side, "root_side": root_side, "root": turn % groups[root_side]}
                trial = Trial(inter, collective, rows, op=operator_for(algorithm, turn), **where)
                trial.run(MODES[turn % 3], algorithm=algorithm.name)
    inter.close()


@pytest.mark.parametrize(("first", "second"), [(1, 1), (1, 3), (3, 2), (4, 4), (2, 7)])
def test_between_two_groups(ranks, first, second):
    ranks(first + second, run_between_groups, first)


def sums_that_depend_on_order(comm):
    x = np.resize(np.roll(np.float32([1e8, 1, -1e8, 1, 3.3]), comm.rank), 1001)
    return [comm.allreduce(x, algorithm=one).tobytes() for one in usable(comm, "allreduce")]


@pytest.mark.parametrize("size", [3, 4, 7])
def test_all_ranks_get_the_same_bits(ranks, size):
    first, *others = ranks(size, sums_that_depend_on_order)
    assert others == [first] * (size - 1)
    assert len(set(first)) > 1, "these sums should show how an algorithm brackets them"


def marks_seen_after_each_barrier(comm, folder):
    seen = []
    for algorithm in usable(comm, "barrier"):
        for turn, mode in enumerate(MODES):
            prefix = f"{algorithm.name}-{mode}"
            if comm.rank == (2 * turn) % comm.size:
                time.sleep(0.02)
            (folder / f"{prefix}-{comm.rank}").touch()
            Trial(comm, "barrier", 0).run(mode, algorithm=algorithm.name)
            seen.append(len([*folder.glob(f"{prefix}-*")]))
    return set(seen)


def test_no_rank_leaves_a_barrier_before_the_last_enters(ranks, tmp_path):
    assert ranks(6, marks_seen_after_each_barrier, tmp_path) == [{6}] * 6
