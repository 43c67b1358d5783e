"""Each algorithm's declared cost, which selection trusts, against its real schedules."""

from collections import Counter

import pytest

from roundel import Machine, catalog
from roundel.algorithms.collectives import COLLECTIVES
from roundel.algorithms.cost import total
from roundel.algorithms.registry import cost_of
from roundel.analysis.simulator.graph import connect, part_of
from roundel.analysis.simulator.predict import price
from roundel.schedule import ONE, Kind, Setting
from roundel.schedule.blocks import width

ALGORITHMS = [
    algorithm
    for inter in (False, True)
    for collective in COLLECTIVES
    if not collective.endswith("v")  # these share their functions and costs with the plain forms
    for algorithm in catalog(collective, inter=inter).values()
]


def on_hosts(*sizes):
    hosts = tuple(host for host, size in enumerate(sizes) for _ in range(size))
    return Setting(len(hosts), hosts=hosts)


def name(algorithm):
    return f"{'inter-' * algorithm.inter}{algorithm.collective}-{algorithm.name}"


def blocks(step):
    return width(step.target or step.left) / ONE


def by_rank(schedules, kind, amount):
    return [sum(amount(step) for step in one.steps if step.kind is kind) for one in schedules]


def check_cost(algorithm, setting, rel, slack):
    schedules = [algorithm.schedule(setting, rank) for rank in range(setting.size)]
    stages = cost_of(algorithm, setting)
    declared, real = total(stages), {}
    real["rounds"] = price(connect(setting, map(part_of, schedules)), 1, Machine(1, 1)).rounds
    real["reduced"] = max(by_rank(schedules, Kind.REDUCE, blocks))
    real["copied"] = max(by_rank(schedules, Kind.COPY, blocks))
    for field, amount in [("messages", lambda step: 1), ("moved", blocks)]:
        sent, received = (by_rank(schedules, kind, amount) for kind in (Kind.SEND, Kind.RECV))
        real[field] = max(sent + received)
        if len(stages) > 1:  # a rank's sends in one stage and receives in another add up
            both = max(map(sum, zip(sent, received, strict=True)))
            real[field] = min(max(real[field], getattr(declared, field)), both)
        if field == "moved" or not declared.moved:
            real[f"mean {field}"] = sum(sent) / setting.size
    for field, value in real.items():
        if field.startswith("mean "):
            claim = sum(stage.busy * getattr(stage, field[5:]) for stage in stages)
        else:
            claim = getattr(declared, field)
        margin = slack * len(stages[:2]) if field in ("rounds", "messages") else slack / 4
        assert claim == pytest.approx(value, abs=margin + rel * value + 1e-9), (field, setting)


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=name)
def test_the_cost_is_exact_in_a_regular_setting(algorithm):
    regular = Setting(16, first_group=8) if algorithm.inter else on_hosts(4, 4, 4, 4)
    check_cost(algorithm, regular, rel=0, slack=0)


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=name)
def test_the_cost_is_close_in_any_setting(algorithm):
    settings = [Setting(size) for size in (2, 3, 7, 13, 22)]
    if algorithm.name.startswith("two_level"):
        settings += [on_hosts(4, 3), on_hosts(2, 2, 2), Setting(8, hosts=(0, 1) * 4)]
    if algorithm.inter:
        settings = [Setting(p + q, first_group=p) for p, q in [(1, 1), (3, 5), (8, 2), (1, 4)]]
    for setting in settings:
        if not algorithm.unmet(setting):
            check_cost(algorithm, setting, rel=0.3, slack=1)


FOUR_HOSTS = on_hosts(4, 4, 4, 4)


def declares_its_link(algorithm):
    if algorithm.inter:
        return False
    return all(stage.crossing is not None for stage in cost_of(algorithm, FOUR_HOSTS))


@pytest.mark.parametrize("algorithm", [*filter(declares_its_link, ALGORITHMS)], ids=name)
def test_declared_link_traffic_is_real(algorithm):
    hosts, links = FOUR_HOSTS.hosts, Counter()
    for rank, host in enumerate(hosts):
        for step in algorithm.schedule(FOUR_HOSTS, rank).steps:
            if step.peer >= 0 and hosts[step.peer] != host:
                links[host, step.kind] += blocks(step)
    declared = sum(stage.moved * stage.crossing for stage in cost_of(algorithm, FOUR_HOSTS))
    assert declared == pytest.approx(max(links.values()), rel=0.1)
