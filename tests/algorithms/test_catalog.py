"""The registry, and what the schedules promise beyond being right."""

import subprocess
import sys

import cloudpickle
import pytest

import roundel
from roundel import catalog
from roundel.algorithms import is_builtin
from roundel.algorithms.collectives import COLLECTIVES
from roundel.schedule import ONE, Kind, Setting

PLAIN = [name for name in COLLECTIVES if not name.endswith("v")]


def count(schedule, kind):
    return sum(step.kind is kind for step in schedule.steps)


def peers(schedule, kind):
    return [step.peer for step in schedule.steps if step.kind is kind]


def test_at_least_45_algorithms_really_differ():
    settings = [Setting(13), Setting(16), Setting(12, hosts=(0, 0, 1, 1, 2, 2) * 2)]

    def messages(algorithm):
        return tuple(
            (rank, step.kind, step.peer, step.left, step.after)
            for setting in settings
            if not algorithm.unmet(setting)
            for rank in range(setting.size)
            for step in algorithm.schedule(setting, rank).steps
        )

    for collective in PLAIN:
        algorithms = catalog(collective).values()
        assert len(set(map(messages, algorithms))) == len(algorithms), collective
    assert sum(len(catalog(collective)) for collective in PLAIN) >= 45


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_every_collective_has_a_documented_algorithm_with_no_conditions(collective):
    for inter in (False, True):
        algorithms = catalog(collective, inter=inter)
        setting = Setting(7, first_group=3 * inter)
        free = [one for one in algorithms.values() if not one.unmet(setting, commutative=False)]
        assert bool(free) != (inter and collective in ("scan", "exscan"))
        for name, one in algorithms.items():
            runs = "allreduce" if inter and collective == "reduce_scatterv" else collective
            assert (one.name, one.collective, one.inter) == (name, runs, inter)
            assert "\n\n" in one.__doc__
            assert ("Needs a commutative" in " ".join(one.__doc__.split())) == one.commutative


def test_a_users_algorithm_stays_out_of_the_catalogue():
    @roundel.algorithm("allgather")
    def ring(s):
        """Mine."""

    catalog("allgather").clear()
    builtin = catalog("allgather")["ring"]
    assert builtin is not ring
    assert (is_builtin(builtin), is_builtin(ring)) == (True, False)
    assert (repr(ring), ring.__doc__) == ("<Algorithm ring for allgather>", "Mine.")
    assert cloudpickle.loads(cloudpickle.dumps(builtin)) is builtin
    twin = cloudpickle.loads(cloudpickle.dumps(ring))
    assert (twin.name, twin.__doc__, is_builtin(twin)) == ("ring", "Mine.", False)


@pytest.mark.parametrize("name", ["trees", "Allreduce", "", None])
def test_an_unknown_collective_is_refused(name):
    with pytest.raises(ValueError, match=r"there is no collective .*allreduce"):
        catalog(name)


def test_a_collective_loads_only_its_own_algorithms():
    code = "import sys, roundel; roundel.catalog('barrier'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).split()
    assert {name for name in PLAIN if f"roundel.algorithms.{name}" in loaded} == {"barrier"}


def test_an_algorithm_draws_itself():
    assert "<svg" in catalog("allgather")["ring"]._repr_svg_()


@pytest.mark.parametrize("collective", ["alltoall", "alltoallv"])
@pytest.mark.parametrize("size", range(2, 10))
def test_inplace_needs_one_block_of_scratch_and_none_for_separate_arrays(collective, size):
    inplace = catalog(collective)["inplace"]
    for rank in range(size):
        scratch = inplace.schedule(Setting(size), rank, 0).scratch
        assert {(one.slot, one.stop - one.start) for one in scratch} == {(0, ONE)}
        apart = inplace.schedule(Setting(size), rank)
        assert (apart.scratch, count(apart, Kind.COPY)) == ([], 1)


def test_the_classic_algorithms_have_their_classic_peers():
    def sends(collective, name, size):
        return peers(catalog(collective)[name].schedule(Setting(size), 5), Kind.SEND)

    assert sends("alltoall", "pairwise", 8) == [4, 7, 6, 1, 0, 3, 2]
    assert sends("alltoall", "pairwise", 6) == [0, 1, 2, 3, 4]
    assert sends("alltoall", "inplace", 6) == [0, 4, 1, 3, 2]
    assert sends("alltoall", "bruck", 7) == [6, 0, 2]
    assert sends("allgather", "ring", 7) == [6] * 6
    assert sends("reduce_scatter", "butterfly", 8) == [4, 7, 1]


@pytest.mark.parametrize(
    ("collective", "name"),
    [
        *[(collective, "direct") for collective in PLAIN if collective != "alltoall"],
        ("allgather", "ring"),
        ("reduce_scatter", "butterfly"),
        ("allreduce", "direct_scatter"),
        ("allreduce", "recursive_doubling"),
        ("allreduce", "rabenseifner"),
        ("allreduce", "star"),
    ],
)
@pytest.mark.parametrize("size", [2, 4, 5])
def test_the_usual_algorithms_copy_nothing_in_place(collective, name, size):
    algorithm, setting = catalog(collective)[name], Setting(size)
    for rank in range(size):
        for shift in algorithm.definition.shifts(setting, rank):
            steps = algorithm.schedule(setting, rank, shift).steps
            fused = {step.fused for step in steps}
            copies = [at for at, step in enumerate(steps) if step.kind is Kind.COPY]
            assert set(copies) <= fused, (rank, shift)
