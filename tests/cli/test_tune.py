"""`roundel tune`, on real ranks but briefly. What wins is not tested, because that is a timing."""

import shutil
import sys
from pathlib import Path

import pytest

from roundel import Machine, catalog
from roundel.cli import main
from roundel.cli.tune import merged
from roundel.measure import tuner
from roundel.selection import tuning

BRIEFLY = sys.executable, "-m", "roundel", "tune", "--seconds", "0.2", "--max-size", "128"
EXPLAIN = """
import numpy as np
comm = roundel.world()
print(comm.explain("allreduce", np.ones(2, np.float32)).splitlines()[0])
"""


def test_a_tuning_replaces_a_damaged_file_and_later_jobs_use_it(jobs):
    env = {"ROUNDEL_TUNING": "", "XDG_CONFIG_HOME": str(jobs.folder)}
    path = jobs.folder / "roundel/tuning.json"
    path.parent.mkdir()
    path.write_text("{oops")
    job = sys.executable, "-m", "roundel", "run", "-n", 3, jobs.script(EXPLAIN)
    refused = jobs.run(*job, env=env)
    assert refused.returncode and str(path) in refused.stderr and "JSON" in refused.stderr

    done = jobs.run(*BRIEFLY, "-n", 3, env=env)
    assert done.returncode == 0, done.stderr
    assert path.with_name("tuning.json.bak").read_text() == "{oops"
    winners = tuning.load(path).winners["3 ranks"]
    assert winners.keys() == {*tuner.TUNED, "allgatherv", "reduce_scatterv"}
    assert all(by_size[0] in catalog(collective) for collective, by_size in winners.items())

    lines = jobs.run(*job, env=env).stdout.splitlines()
    assert len(lines) == 3
    assert all(f": {winners['allreduce'][0]}, the fastest" in line for line in lines)


@pytest.mark.slow
def test_under_mpiexec_it_uses_those_ranks(jobs):
    mpiexec = shutil.which("mpiexec")
    if not mpiexec:
        pytest.skip("needs mpiexec")
    done = jobs.run(mpiexec, "-n", 2, *BRIEFLY, "-o", "t.json")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Saved in") == 1
    assert list(tuning.load(jobs.folder / "t.json").winners) == ["2 ranks"]


@pytest.mark.thorough
def test_the_accuracy_script(jobs):
    script = Path(__file__).parents[2] / "benchmarks/predictions.py"
    done = jobs.run(sys.executable, script, "--ranks=2", "--sizes=8", "--tune=0.2", "--time=0")
    assert done.returncode == 0, done.stderr
    assert "the median error is" in done.stdout and " of 6** |" in done.stdout


def test_only_algorithms_that_differ_are_timed(ranks):
    def names(comm):
        return [algorithm.name for algorithm in tuner.distinct(comm, "alltoall")]

    first, second = ranks(2, names)
    assert first == second and "linear" in first and "pairwise" not in first
    assert {"linear", "pairwise", "bruck"} <= set(ranks(4, names)[0])


def test_a_winner_counts_from_halfway_and_not_far_past_small_sizes():
    assert tuner.thresholds([8, 128, 1024, 4096], "abbc") == {
        0: "a",
        32: "b",
        2048: "c",
        8192: None,
    }
    assert tuner.thresholds([8, 2**19, 2**20], "aab") == {0: "a", 2**20: "b"}
    assert tuner.thresholds([2**18, 2**20], "aa") == tuner.thresholds([0], "a") == {0: "a"}


def test_a_near_tie_stays_with_the_winner_before():
    assert tuner.pick({"a": 1.01, "b": 1.0}, previous="a") == "a"
    assert tuner.pick({"a": 1.2, "b": 1.0}, previous="a") == "b"


def test_tuning_again_keeps_what_it_did_not_measure():
    old, new = {"barrier": {0: "star"}}, {"barrier": {0: "direct"}}
    cluster = Machine(5e-5, 1e9, ranks_per_host=4, local_latency=9e-7, local_bandwidth=2e9)
    both = merged(
        tuning.Tuning(cluster, {"2 ranks": old, "4 ranks": old}),
        tuning.Tuning(Machine(3e-7, 8e9), {"2 ranks": new}),
    )
    assert both.winners == {"4 ranks": old, "2 ranks": new}
    assert both.machine == Machine(
        5e-5, 1e9, ranks_per_host=4, local_latency=3e-7, local_bandwidth=8e9
    )


def test_a_shorter_tuning_keeps_the_winners_of_larger_sizes():
    machine = Machine(1e-6, 1e9)
    old = {"allreduce": {0: "star", 64: "ring", 4096: "circulant", 65536: None}}
    new = {"allreduce": {0: "direct", 128: None}, "bcast": {0: "direct", 128: None}}
    both = merged(*(tuning.Tuning(machine, {"2 ranks": table}) for table in (old, new)))
    assert both.winners["2 ranks"] == {
        "allreduce": {0: "direct", 128: "ring", 4096: "circulant", 65536: None},
        "bcast": {0: "direct", 128: None},
    }


def test_a_full_file_drops_its_oldest_winners():
    table, machine = {"barrier": {0: "x" * 10_000}}, Machine(1e-6, 1e9)
    earlier = tuning.Tuning(machine, {f"{size} ranks": table for size in (9, 3, 4)})
    both = merged(earlier, tuning.Tuning(machine, {"5 ranks": table}))
    assert list(both.winners) == ["3 ranks", "4 ranks", "5 ranks"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-n 2", "ROUNDEL_TUNING is off"),
        ("-n 1 -o t.json", "nothing to tune"),
        ("-o t.json", "say how many ranks"),
        ("-n 2 -o app.py", "named like a Python script"),
        ("-n 2 -o .", "not a plain file"),
        ("-n 2 -o file/t.json", "no folder open to writing"),
    ],
)
def test_mistakes_are_named_before_measuring(line, words, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    assert main(["tune", *line.split()]) == 2
    assert words in capsys.readouterr().err
