"""Every timed call and program runs on real ranks at a tiny size, and passes its own check."""

import sys
import textwrap
from pathlib import Path

import pytest
from jobs import ROUNDEL_RUN, sorted_lines

MPIEXEC = Path(sys.prefix, "bin", "mpiexec")
TINY = {
    "2-D FFT": 8,
    "3-D FFT": 4,
    "stencil": 16,
    "conjugate gradient": 8,
    "sample sort": 400,
    "task farm": 50,
}
PRELUDE = """
import dataclasses
import measurements
from apps import APPS
from calls import GROUPS, racing
for group in "patterns", "large":
    GROUPS[group] = {name: c for name, c in GROUPS[group].items() if c.length < 50_000}
comm = roundel.world()
say = print if comm.rank == 0 else lambda *_: None
"""


@pytest.fixture
def groups(load):
    """As in the prelude. The large patterns are left to `test_every_row_runs`."""
    groups = load("calls").GROUPS
    return groups | {
        group: [name for name, c in groups[group].items() if c.length < 50_000]
        for group in ("patterns", "large")
    }


@pytest.fixture
def on_two_ranks(jobs, benchmarks):
    """Runs source, in which `MPI` is the real mpi4py's or None, and gives the lines it says."""

    def run(source, real=False):
        start = f"sys.path.insert(0, {str(benchmarks)!r})\n"
        start += "from mpi4py import MPI" if real else "MPI = None"
        app = jobs.script(start + PRELUDE + textwrap.dedent(source))
        launcher = (MPIEXEC, "-n", 2, sys.executable) if real else (*ROUNDEL_RUN, "-n", 2)
        return sorted_lines(jobs.run(*launcher, app))

    return run


@pytest.fixture(params=[False, True], ids=["alone", "beside mpi4py"])
def real(request):
    if request.param and not MPIEXEC.with_name("mpichversion").exists():
        pytest.skip("needs mpi4py and the mpich wheel in this environment")
    return request.param


@pytest.mark.slow
def test_every_call_is_right(groups, on_two_ranks, real):
    source = """
        for group, calls in GROUPS.items():
            for name, call in calls.items():
                for nbytes in [None] if call.length else [8, 96]:
                    times = racing.race(comm, MPI, call, nbytes, 0)
                say(group, name, *(side for side in times if side != "yardstick"))
    """
    sides = "roundel mpi" if real else "roundel"
    expected = [f"{group} {name} {sides}" for group in groups for name in groups[group]]
    assert on_two_ranks(source, real) == sorted(expected)


def test_every_program_is_right(load, on_two_ranks, real):
    source = f"""
        for name, size in {TINY}.items():
            for stand_in in False, True:
                found = measurements.app(measurements.Job(comm, MPI, 0), name, size, stand_in)
                say(name, *found["times"])
    """
    sides = "roundel mpi" if real else "roundel"
    assert on_two_ranks(source, real) == sorted([f"{app} {sides}" for app in load("apps").APPS] * 2)


@pytest.mark.slow
def test_no_call_passes_its_check_by_doing_nothing(groups, on_two_ranks):
    """The calls of `making` are left out: their checks use an object of their own."""
    source = """
        for call in [call for name in GROUPS if name != "making" for call in GROUPS[name].values()]:
            idle = "table, sent, got = next(tables)" if "new counts" in call.name else "pass"
            try:
                racing.race(comm, MPI, dataclasses.replace(call, statement=idle), 96, 0)
            except racing.WrongResultError:
                say("caught")
    """
    assert on_two_ranks(source) == ["caught"] * sum(
        len(groups[name]) for name in ("own", "stand-in", "patterns", "large")
    )


@pytest.mark.parametrize("name", TINY)
def test_a_program_s_check_refuses_a_wrong_result(load, name):
    data, check = load("apps").APPS[name].problem(0, 2, TINY[name])
    wrong = {"3-D FFT": (data, data), "task farm": [0.0] * len(data)}.get(name, data)
    with pytest.raises(AssertionError):
        check(wrong)


def test_the_quick_loop_prints_the_chosen_cells(jobs, benchmarks):
    if not MPIEXEC.with_name("mpichversion").exists():
        pytest.skip("needs mpi4py and the mpich wheel in this environment")
    options = "scatter* barrier --rows own --sizes 8,32k --seconds 0"
    lines = sorted_lines(jobs.run(sys.executable, benchmarks / "quick.py", *options.split()))
    assert sum(line.startswith("scatter") for line in lines) == 4
    assert any(line.startswith("overall") and " of 9 lost" in line for line in lines)
