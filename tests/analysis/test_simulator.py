"""The simulator against closed-form costs, and against small cases worked out by hand."""

import math
from dataclasses import astuple, replace

import pytest

import roundel
from roundel import Machine, VerificationError, catalog, simulate
from roundel.algorithms.collectives import COLLECTIVES
from roundel.analysis.simulator import predict as simulator
from roundel.analysis.simulator.graph import connect, part_of
from roundel.schedule import Setting

A, RATE, N = 3e-6, 2e9, 40_320
B = N / RATE  # the time of one block on a link
PLAIN = Machine(latency=A, bandwidth=RATE)
POWERS, EVEN, ANY = (2, 4, 16, 64), (2, 6, 12, 16), (2, 3, 7, 12, 16, 40)


def lg(p):
    return math.ceil(math.log2(p))


def log4(p):
    return lg(p) // 2


# Rounds, and blocks on the critical path: the cost is rounds * latency + blocks * n / bandwidth.
TEXTBOOK = [
    ("alltoall", "pairwise", ANY, lambda p: (p - 1, p - 1)),
    ("alltoall", "linear", ANY, lambda p: (1, p - 1)),
    ("alltoall", "windowed", (5, 9, 12), lambda p: (math.ceil((p - 1) / 4), p - 1)),
    ("alltoall", "bruck", POWERS, lambda p: (lg(p), lg(p) * p / 2)),
    ("alltoallv", "pairwise", ANY, lambda p: (p - 1, p - 1)),
    ("allgather", "ring", ANY, lambda p: (p - 1, p - 1)),
    ("allgather", "recursive_doubling", POWERS, lambda p: (lg(p), p - 1)),
    ("allgather", "bruck", POWERS, lambda p: (lg(p), p - 1)),
    ("allgather", "neighbour_exchange", EVEN, lambda p: (p // 2, p - 1)),
    ("reduce_scatter", "ring", ANY, lambda p: (p - 1, p - 1)),
    ("reduce_scatter", "recursive_halving", POWERS, lambda p: (lg(p), p - 1)),
    ("allreduce", "recursive_doubling", POWERS, lambda p: (lg(p), lg(p))),
    ("allreduce", "rabenseifner", POWERS, lambda p: (2 * lg(p), 2 * (p - 1) / p)),
    ("allreduce", "ring", ANY, lambda p: (2 * (p - 1), 2 * (p - 1) / p)),
    ("allreduce", "star", ANY, lambda p: (2, 2 * (p - 1))),
    ("bcast", "binomial", POWERS, lambda p: (lg(p), lg(p))),
    ("bcast", "direct", ANY, lambda p: (1, p - 1)),
    ("reduce", "binomial", POWERS, lambda p: (lg(p), lg(p))),
    ("gather", "direct", ANY, lambda p: (1, p - 1)),
    ("gather", "binomial", POWERS, lambda p: (lg(p), p - 1)),
    ("scatter", "binomial", POWERS, lambda p: (lg(p), p - 1)),
    ("scan", "chain", ANY, lambda p: (p - 1, p - 1)),
    ("barrier", "dissemination", ANY, lambda p: (lg(p), 0)),
    ("barrier", "dissemination_radix4", (4, 16, 64), lambda p: (log4(p), 0)),
]


@pytest.mark.parametrize(
    ("collective", "name", "sizes", "cost"), TEXTBOOK, ids=[f"{c}-{n}" for c, n, *_ in TEXTBOOK]
)
def test_latency_and_bandwidth_alone_give_the_textbook_cost(collective, name, sizes, cost):
    for p in sizes:
        found = simulate(catalog(collective)[name], ranks=p, nbytes=N, machine=PLAIN)
        rounds, blocks = cost(p)
        assert found.rounds == rounds, p
        assert found.seconds == pytest.approx(rounds * A + blocks * B), p


@pytest.mark.parametrize("p", [8, 64])
@pytest.mark.parametrize(
    ("name", "rounds", "moved", "reduced"),
    [
        ("recursive_doubling", lg, lg, lg),
        ("rabenseifner", lambda p: 2 * lg(p), lambda p: 2 - 2 / p, lambda p: 1 - 1 / p),
        ("ring", lambda p: 2 * p - 2, lambda p: 2 - 2 / p, lambda p: 1 - 1 / p),
    ],
)
def test_overhead_and_reduction_add_their_textbook_terms(p, name, rounds, moved, reduced):
    machine = replace(PLAIN, overhead=4e-7, reduce_rate=5e9, call_overhead=7e-6)
    found = simulate(catalog("allreduce")[name], p, N, machine)
    expected = 7e-6 + rounds(p) * (A + 2 * 4e-7) + moved(p) * B + reduced(p) * N / 5e9
    assert found.seconds == pytest.approx(expected)
    assert (found.messages, found.bytes) == (p * rounds(p), round(p * moved(p) * N))


def test_segments_overlap_down_a_chain():
    @roundel.algorithm("bcast")
    def chain(s):
        for part in s.output[0].split(5):
            if s.rank:
                s.recv(part, s.rank - 1)
            if s.rank + 1 < s.size:
                s.send(part, s.rank + 1)

    assert simulate(chain, 7, N, PLAIN).seconds == pytest.approx(6 * A + (6 + 4) * B / 5)


def test_overhead_bounds_many_small_messages():
    found = simulate(catalog("alltoall")["linear"], 20, 0, replace(PLAIN, overhead=1e-6))
    assert found.seconds == pytest.approx(2 * 19 * 1e-6)


def test_a_host_copies_each_message_at_both_ends():
    machine = Machine(0, RATE, copy_rate=RATE)
    assert simulate(catalog("bcast")["direct"], 2, N, machine).seconds == pytest.approx(B)
    assert simulate(catalog("alltoall")["linear"], 2, N, machine).seconds == pytest.approx(3 * B)


@roundel.algorithm("allgather")
def across(s):
    """Not a whole allgather: each rank only swaps with the one half way round."""
    peer = (s.rank + s.size // 2) % s.size
    s.send(s.input[0], peer)
    s.recv(s.output[peer], peer)


@pytest.mark.parametrize(
    ("per_host", "seconds"), [(1, A + B), (2, A + 2 * B), (4, A + 4 * B), (8, A / 10 + B / 8)]
)
def test_ranks_share_their_link_but_not_inside_a_host(per_host, seconds):
    machine = replace(
        PLAIN, ranks_per_host=per_host, local_latency=A / 10, local_bandwidth=8 * RATE
    )
    assert simulate(across, 8, N, machine).seconds == pytest.approx(seconds)


def test_schedules_see_the_hosts():
    machine = replace(PLAIN, ranks_per_host=8, local_latency=A / 100, local_bandwidth=100 * RATE)
    flat, two_level = (
        simulate(catalog("allreduce")[name], 32, N, machine).seconds
        for name in ("recursive_doubling", "two_level")
    )
    assert flat > 2 * 8 * B  # in two rounds, all eight ranks use the link
    assert two_level == pytest.approx(2 * (A + B), rel=0.1)


def test_scratch_is_that_of_the_fullest_rank():
    assert simulate(catalog("allgather")["ring"], 8, N, PLAIN).scratch == 0
    assert simulate(catalog("gather")["binomial"], 8, N, PLAIN).scratch in (3 * N, 4 * N)


def test_the_root_matters_where_hosts_differ():
    machine = replace(PLAIN, ranks_per_host=3, local_latency=0, local_bandwidth=math.inf)
    direct = catalog("bcast")["direct"]
    assert simulate(direct, 4, N, machine, root=0).seconds == pytest.approx(A + B)
    assert simulate(direct, 4, N, machine, root=3).seconds == pytest.approx(A + 3 * B)


def test_two_groups_and_one_rank():
    between = next(iter(catalog("alltoall", inter=True).values()))
    assert simulate(between, (2, 3), N, PLAIN).bytes == 2 * 2 * 3 * N
    assert astuple(simulate(catalog("barrier")["star"], 1, 0, PLAIN)) == (0, 0, 0, 0, 0)


@pytest.mark.parametrize("p", [36, pytest.param(64, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("collective", COLLECTIVES)
def test_one_rank_stands_for_all_only_where_that_is_exact(collective, p):
    machine = replace(PLAIN, overhead=2e-7, reduce_rate=7e9, copy_rate=9e9)
    for algorithm in catalog(collective).values():
        setting = Setting(p)
        if (
            not algorithm.unmet(setting)
            and (folded := simulator.build(algorithm, setting)).copies > 1
        ):
            whole = connect(setting, map(part_of, simulator.schedules(algorithm, setting)))
            short, long = (astuple(simulator.price(g, N, machine)) for g in (folded, whole))
            assert short == pytest.approx(long), algorithm


def test_one_odd_rank_in_a_users_algorithm_is_not_missed():
    @roundel.algorithm("allgather")
    def odd(s):
        across(s)
        if s.rank == 37:
            s.copy(s.input[0], s.output[s.rank])

    machine = Machine(A, RATE, ranks_per_host=100, copy_rate=RATE / 10)
    assert simulator.build(across, Setting(100)).copies == 100
    assert simulate(odd, 100, N, machine).seconds == pytest.approx(30 * B)


def test_large_sizes():
    doubling = simulate(catalog("allreduce")["recursive_doubling"], 16_384, N, PLAIN)
    assert (doubling.seconds, doubling.messages) == (pytest.approx(14 * (A + B)), 14 * 16_384)
    pairwise = simulate(catalog("alltoall")["pairwise"], 1024, N, PLAIN)
    assert (pairwise.seconds, pairwise.bytes) == (pytest.approx(1023 * (A + B)), 1024 * 1023 * N)


@pytest.mark.slow
def test_a_large_size_with_no_symmetry():
    found = simulate(catalog("bcast")["binomial"], 16_384, N, PLAIN)
    assert (found.seconds, found.messages) == (pytest.approx(14 * (A + B)), 16_383)


@pytest.mark.parametrize("ranks", [20_000, 10**6, 10**12])
def test_a_hopeless_size_is_refused_before_much_is_written(ranks):
    sizes = []

    @roundel.algorithm("allgather")
    def ring(s):
        sizes.append(s.size)
        catalog("allgather")["ring"](s)

    with pytest.raises(ValueError, match=r"too (large|many) to simulate"):
        simulate(ring, ranks, N, PLAIN)
    assert sum(sizes) < 5000


def test_progress_rises_to_one():
    shares = []
    simulate(catalog("allgather")["ring"], 8, N, PLAIN, progress=shares.append)
    assert len(shares) > 8 and shares == sorted(shares) and shares[-1] == 1


@pytest.mark.parametrize("p", [3, 40])
def test_wrong_schedules_get_no_price(p):
    @roundel.algorithm("allgather")
    def unanswered(s):
        s.send(s.input[0], (s.rank + 1) % s.size)

    @roundel.algorithm("allgather")
    def stuck(s):
        unanswered(s)
        s.fence()
        s.recv(s.output[0], (s.rank - 1) % s.size)

    with pytest.raises(VerificationError, match="rank 0 sends 1 messages to rank 1, which rec"):
        simulate(unanswered, p, N, PLAIN)
    with pytest.raises(VerificationError, match="rank 0 waits for ever"):
        simulate(stuck, p, N, PLAIN)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"algorithm": "ring"}, TypeError, "roundel.catalog"),
        ({"machine": None}, TypeError, "roundel.Machine"),
        ({"ranks": 0}, ValueError, "ranks must be 1 or more"),
        ({"ranks": 2.5}, TypeError, "ranks must be a whole number"),
        ({"ranks": (2, 3)}, ValueError, "needs a communicator with one group"),
        ({"nbytes": -1}, ValueError, "nbytes must be 0 or more"),
        ({"nbytes": "4k"}, TypeError, "nbytes must be a whole number"),
        ({"root": 4}, ValueError, "no root 4 among 4"),
    ],
)
def test_bad_arguments(change, error, words):
    with pytest.raises(error, match=words):
        simulate(**{"algorithm": across, "ranks": 4, "nbytes": 8, "machine": PLAIN} | change)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("latency", value) for value in (-1, math.inf, math.nan, None, "2us")),
        *(("bandwidth", value) for value in (0, math.nan, True)),
        *(("ranks_per_host", value) for value in (0, 1.5)),
    ],
)
def test_a_machine_names_its_bad_figure(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        replace(PLAIN, **{name: value})


def test_a_root_may_be_any_whole_number():
    tree, machine = catalog("bcast")["binomial"], Machine(latency=1e-6, bandwidth=1e9)
    assert simulate(tree, 8, 8, machine, root=1.0) == simulate(tree, 8, 8, machine, root=1)


def test_a_publication_is_written_once_where_ranks_share_memory():
    direct, n = roundel.catalog("bcast")["direct"], 1000
    shared = Machine(latency=1e-6, bandwidth=1e9, copy_rate=1e9)
    for ranks, copies in (3, 2), (4, 1), (32, 1):
        seconds = roundel.simulate(direct, ranks, n, shared).seconds
        assert seconds == pytest.approx(1e-6 + copies * n / 1e9)
    apart = Machine(latency=1e-6, bandwidth=1e9, copy_rate=1e9, ranks_per_host=1)
    assert roundel.simulate(direct, 32, n, apart).seconds == pytest.approx(1e-6 + 31 * n / 1e9)


def test_bytes_beyond_the_cache_cost_the_memory_rate():
    machine = Machine(0, 1e9, copy_rate=1e9, cache_bytes=4000, memory_rate=5e8)
    linear = catalog("alltoall")["linear"]  # four blocks, and a rank copies three times
    for nbytes, missed in (1000, 0), (1500, 0.5), (10_000, 1):
        seconds = 3 * nbytes * (1e-9 + missed * 2e-9)
        assert simulate(linear, 2, nbytes, machine).seconds == pytest.approx(seconds)


def test_a_message_is_read_only_after_its_first_fragment_is_written():
    machine, direct = (
        Machine(0, 1e9, copy_rate=1e9, fragment_bytes=1000),
        catalog("bcast")["direct"],
    )
    seconds = [simulate(direct, 2, nbytes, machine).seconds for nbytes in (500, 5000)]
    assert seconds == pytest.approx([1000e-9, 6000e-9])


def test_an_alltoallv_with_bundles_sends_its_long_blocks_straight():
    bruck, machine = catalog("alltoallv")["bruck"], PLAIN
    short, long = (simulate(bruck, 8, nbytes, machine) for nbytes in (256, 257))
    assert (short.messages, short.bytes) == (8 * 3, 8 * 12 * (256 + 2))
    assert (long.messages, long.bytes) == (8 * (3 + 7), 8 * (12 * 2 + 7 * 257))
