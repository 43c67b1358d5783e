from collections import Counter

import pytest

from roundel import Machine, catalog, simulate
from roundel.algorithms import Algorithm
from roundel.algorithms.collectives import COLLECTIVES
from roundel.runtime.job import limits_for
from roundel.schedule import ONE, Kind, Setting
from roundel.schedule.blocks import width
from roundel.selection.selector import Selector
from roundel.selection.tuning import Tuning

MIB = 2**20
SIZES = [0, 8, 1024, 32768, MIB, 2**33]
TWO_BY_FOUR = Setting(8, hosts=(0, 0, 0, 0, 1, 1, 1, 1))
INTERLEAVED = Setting(8, hosts=(0, 1) * 4)
CLUSTER = Setting(2000, hosts=tuple(rank // 40 for rank in range(2000)))


def pick(collective, setting, nbytes, commutative=True, ranks_per_core=1, tuning=None):
    limits = limits_for(max(Counter(setting.hosts).values(), default=min(setting.size, 1024)))
    return (
        Selector(ranks_per_core, tuning, limits)
        .choose(collective, setting, nbytes, commutative)
        .name
    )


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_the_choice_meets_its_conditions_and_builds_no_schedule(collective, monkeypatch):
    monkeypatch.delattr(Algorithm, "schedule")
    settings = [*map(Setting, [1, 2, 3, 8, 2000]), INTERLEAVED, CLUSTER, Setting(3, 2, (0, 1, 1))]
    if collective not in ("scan", "exscan"):
        settings += [Setting(2, 0, None, 1), Setting(5, 4, (0, 0, 1, 1, 1), 2)]
    for selector in Selector(1, None, limits_for(8)), Selector(4, None, limits_for(8)):
        for setting in settings:
            for nbytes in [None, *SIZES]:
                chosen = selector.choose(collective, setting, nbytes, False)
                assert chosen in catalog(collective, inter=bool(setting.first_group)).values()
                assert chosen.unmet(setting, commutative=False) is None


def test_lengths_with_one_bit_length_get_one_choice():
    for bits in range(1, 25):
        lengths = 2**bits - 1, 2 ** (bits - 1)
        assert len({pick("allreduce", Setting(6), nbytes) for nbytes in lengths}) == 1


@pytest.mark.parametrize(
    ("collective", "setting", "nbytes", "commutative", "expected"),
    [
        ("allreduce", Setting(2), 8, True, "direct"),
        ("allreduce", Setting(2), MIB, True, "direct_scatter"),
        ("allreduce", Setting(64), 8, True, "recursive_multiplying"),
        ("allreduce", Setting(64), MIB // 32, False, "rabenseifner"),
        ("allreduce", Setting(2000), MIB, True, "circulant"),
        ("allreduce", CLUSTER, 8, False, "two_level"),
        ("allreduce", CLUSTER, MIB, True, "two_level_circulant"),
        ("allreduce", CLUSTER, MIB, False, "two_level_lanes"),
        ("allreduce", INTERLEAVED, 8, True, "two_level_commutative"),
        ("alltoall", Setting(2), 8, True, "linear"),
        ("alltoall", Setting(2000), 8, True, "bruck_radix4"),
        ("alltoall", CLUSTER, 8, True, "two_level"),
        ("alltoall", CLUSTER, MIB, True, "linear"),
        ("allgather", Setting(2), MIB, True, "direct"),
        ("allgather", CLUSTER, MIB, True, "two_level_lanes"),
        ("reduce_scatter", Setting(2), MIB, False, "direct"),
        ("reduce_scatter", TWO_BY_FOUR, MIB, False, "two_level"),
        ("bcast", Setting(2), MIB, True, "direct"),
        ("bcast", CLUSTER, 8, True, "two_level"),
        ("barrier", Setting(2), 0, True, "direct"),
        ("barrier", CLUSTER, 0, True, "two_level"),
    ],
)
def test_choices_from_2_ranks_to_2000(collective, setting, nbytes, commutative, expected):
    assert pick(collective, setting, nbytes, commutative) == expected


@pytest.mark.parametrize("ranks_per_core", [1, 4])
@pytest.mark.parametrize(
    ("setting", "commutative"), [(TWO_BY_FOUR, False), (TWO_BY_FOUR, True), (INTERLEAVED, True)]
)
def test_a_large_allreduce_crosses_between_two_hosts_once(setting, commutative, ranks_per_core):
    for nbytes in (MIB // 4, MIB, 16 * MIB, 1024 * MIB):
        chosen = Selector(ranks_per_core, None, limits_for(8)).choose(
            "allreduce", setting, nbytes, commutative
        )
        leaving = Counter()
        for rank, host in enumerate(setting.hosts):
            for step in chosen.schedule(setting, rank).steps:
                if step.kind is Kind.SEND and setting.hosts[step.peer] != host:
                    leaving[host] += width(step.left) / ONE
        assert leaving == pytest.approx({0: 1, 1: 1})


@pytest.mark.parametrize("collective", [name for name in COLLECTIVES if not name.endswith("v")])
def test_the_simulator_finds_nothing_much_better(collective):
    machine = Machine(latency=2e-6, bandwidth=1e10, overhead=2e-7, reduce_rate=2e10)
    for nbytes in (8, 8192, 4 * MIB):
        seconds = {
            name: simulate(algorithm, 12, nbytes, machine).seconds
            for name, algorithm in catalog(collective).items()
            if not algorithm.unmet(Setting(12))
        }
        chosen = pick(collective, Setting(12), nbytes, tuning=Tuning(machine))
        assert seconds[chosen] <= 1.5 * min(seconds.values()), (nbytes, chosen, seconds)


def test_ranks_that_share_cores_avoid_rounds():
    assert pick("allreduce", Setting(32), 8192) == "rabenseifner"
    assert pick("allreduce", Setting(32), 8192, ranks_per_core=16) in ("direct", "star")


def test_a_message_above_the_engines_eager_limit_costs_a_round_trip():
    def microseconds(limits):
        text = Selector(1, None, limits).explain("reduce", Setting(64), 32768, True)
        return next(float(row[2:].split()[1]) for row in text.splitlines() if "binomial " in row)

    assert (limits_for(20).eager, limits_for(256).eager) == (65536, 8192)
    assert microseconds(limits_for(64)) - microseconds(limits_for(8)) == pytest.approx(6 * 2 * 0.3)


@pytest.mark.parametrize("collective", ["bcast", "allgather", "allreduce"])
@pytest.mark.parametrize("size", [4, 8, 13, 64, 97, 256, 512, 1024])
def test_a_short_call_costs_a_rank_four_writes_at_most(collective, size):
    for crowding in 1, size / 2:
        chosen = catalog(collective)[pick(collective, Setting(size), 8, ranks_per_core=crowding)]
        for rank in {0, 1, 4, size // 2, size - 1} - {size}:
            steps = chosen.schedule(Setting(size), rank).steps
            spared = sum(step.readers - 1 for step in steps if step.readers >= 3)
            assert sum(step.kind is Kind.SEND for step in steps) - spared <= 4, (chosen, rank)


def test_pinned_ranks_cross_between_sockets_once():
    flat = Setting(64)
    pinned = flat._replace(domains=(0,) * 32 + (1,) * 32)
    for collective in "allreduce", "allgather", "bcast", "reduce_scatter":
        assert not pick(collective, flat, 16 * MIB).startswith("two_level")
    for collective in "allreduce", "allgather", "reduce_scatter":
        assert pick(collective, pinned, 16 * MIB).startswith("two_level"), collective
    assert pick("alltoall", pinned, MIB) == "linear"


@pytest.mark.parametrize("collective", ["allreduce", "allgather", "bcast", "alltoall", "barrier"])
def test_domains_give_the_schedules_that_are_proved_for_hosts(collective):
    places = 0, 0, 1, 1, 2, 0, 2
    for algorithm in catalog(collective).values():
        for rank in range(7 * algorithm.name.startswith("two_level")):
            pinned = algorithm.schedule(Setting(7, domains=places), rank)
            assert pinned.steps == algorithm.schedule(Setting(7, hosts=places), rank).steps


def test_a_tuned_machine_moves_the_crossover():
    def with_latency(latency):
        return pick("allreduce", Setting(8), 16384, tuning=Tuning(Machine(latency, 1e9)))

    assert (with_latency(1e-7), with_latency(1e-3)) == ("direct_scatter", "direct")


def test_a_measured_winner_is_taken_where_its_conditions_hold():
    winners = {"4 ranks": {"allreduce": {0: "star", 1024: "ring"}}}
    tuning = Tuning(Machine(1e-6, 1e10), winners)
    assert pick("allreduce", Setting(4), 1023, tuning=tuning) == "star"
    assert pick("allreduce", Setting(4), 1024, tuning=tuning) == "ring"
    assert pick("allreduce", Setting(4), 1024, False, tuning=tuning) != "ring"
    assert "roundel tune" in Selector(1, tuning, limits_for(8)).explain(
        "allreduce", Setting(4), 8, True
    )


def test_large_alltoall_on_one_machine_is_linear_whatever_was_tuned():
    winners = {"8 ranks": {"alltoall": {0: "pairwise"}, "alltoallv": {0: "pairwise"}}}
    for tuning in None, Tuning(Machine(1, 1e15), winners):
        for size in (1, 2, 3, 8, 2000):
            assert pick("alltoall", Setting(size), 32768, tuning=tuning) == "linear"
        for size in (1, 2, 3, 8):
            assert pick("alltoallv", Setting(size), None, tuning=tuning) == "linear"


def test_alltoallv_bundles_only_where_that_saves_far_more_than_it_costs():
    def on_two_hosts(size):
        return Setting(size, hosts=tuple(2 * rank // size for rank in range(size)))

    for setting in Setting(32), on_two_hosts(4), Setting(200, first_group=100):
        assert pick("alltoallv", setting, None) == "linear"
    assert pick("alltoallv", Setting(64), None) == "bruck_radix4"
    assert pick("alltoallv", Setting(2000), None) == "bruck_radix4"
    assert pick("alltoallv", on_two_hosts(32), None) == "two_level"


def test_explain_gives_the_choice_the_prices_and_what_is_ruled_out():
    title, _, *rows = (
        Selector(1, None, limits_for(8)).explain("allreduce", Setting(6), 1000, False).splitlines()
    )
    chosen = pick("allreduce", Setting(6), 1000, False)
    assert title.startswith("allreduce among 6 ranks, with blocks of 1,000 B, priced as 512 B")
    assert f": {chosen}, the cheapest" in title
    assert rows[0].split()[:2] == ["*", chosen]
    assert {row[2:].split()[0] for row in rows} == set(catalog("allreduce"))
    assert ["ring", "needs", "a", "commutative", "operator"] in [row.split() for row in rows]


@pytest.mark.parametrize("first", [1, 100])
def test_between_two_groups_the_larger_one_decides_wherever_the_root_is(first):
    assert {pick("bcast", Setting(101, root, None, first), None) for root in (0, 100)} == {
        "binomial"
    }


def test_scan_between_two_groups_is_refused():
    with pytest.raises(ValueError, match="scan is not defined between two groups"):
        pick("scan", Setting(4, first_group=2), None)
