"""Making communicators, and collectives between two groups."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import MODES, Trial, compose
from programs import COLLECTIVES, PADDED

import roundel


class Team:
    """Equal by number, but printed with an address that differs by rank."""

    def __init__(self, number):
        self.number = number

    def __eq__(self, other):
        return self.number == other.number

    def __hash__(self):
        return self.number

    def __str__(self):
        return f"team {self.number} as rank {roundel.world().rank} sees it"


def members(comm, world):
    return None if comm is None else comm.allgather(world.rank).tolist()


def splits(comm):
    rank = comm.rank
    halves = comm.split(rank % 2)
    made = [
        halves,
        comm.split("all", key=-rank),
        comm.split(None if rank == 3 else (rank < 2, "x"), key=np.int8(rank == 0)),
        halves.split(halves.rank > 0),
        comm.split(Team(rank // 3)),
    ]
    for group in filter(None, made):
        assert members(group, comm)[group.rank] == rank
        assert group.size == len(members(group, comm))
    return [members(group, comm) for group in made]


def test_split(ranks):
    found = ranks(5, splits)
    assert found[0] == [[0, 2, 4], [4, 3, 2, 1, 0], [1, 0], [0], [0, 1, 2]]
    assert found[3] == [[1, 3], [4, 3, 2, 1, 0], None, [3], [3, 4]]
    assert found[4] == [[0, 2, 4], [4, 3, 2, 1, 0], [2, 4], [2, 4], [3, 4]]


def duplicates(comm):
    twins = [comm, comm.dup(), comm.dup()]
    order = [0, 1, 2][:: -1 if comm.rank else 1]
    requests = {i: twins[i].nonblocking.allreduce(10**i * (comm.rank + 1)) for i in order}
    return [requests[i].wait() for i in range(3)]


def test_the_traffic_of_duplicates_never_meets(ranks):
    assert ranks(2, duplicates) == [[3, 30, 300]] * 2


def closing(comm):
    x = np.ones(50_000)
    with comm.dup() as twin:
        modes, objects = twin.nonblocking, twin.objects
        twin.allreduce(x), objects.allgather(1)
        pending, child = modes.allreduce(x), twin.dup()
    twin.close()
    assert (pending.wait() == 2).all()
    assert child.allreduce(1) == 2
    for call in (
        lambda: twin.allreduce(x),
        lambda: modes.allreduce(x),
        lambda: twin.persistent.barrier(),
        lambda: twin.scatter(x),
        lambda: twin.send(x, 0),
        lambda: twin.recv(x),
        lambda: objects.allgather(1),
        lambda: twin.split(0),
        twin.dup,
    ):
        with pytest.raises(ValueError, match="this communicator is closed"):
            call()
    for _ in range(300):
        with comm.dup() as brief:
            assert brief.allreduce(1) == 2


def test_close(ranks):
    ranks(2, closing)


def misuse(comm):
    inter = comm.intercomm(comm.rank == 2)
    for error, text, call in [
        (TypeError, "color must be a hashable", lambda: comm.split([0])),
        (TypeError, "key must be a whole number", lambda: comm.split(0, 0.5)),
        (TypeError, "can't be pickled or copied", lambda: copy.copy(comm)),
        (ValueError, "ranks on both sides", lambda: comm.intercomm(True)),
        (ValueError, "only an inter-communicator", comm.merge),
        (AttributeError, "only an inter-communicator", lambda: comm.remote_size),
        (ValueError, "merge.. it first", lambda: inter.intercomm(True)),
        (ValueError, "scan is not defined between two groups", lambda: inter.scan(1)),
        (ValueError, "the other group's ranks are 0 to", lambda: inter.bcast(1, root=2)),
        (ValueError, "no algorithm 'quick'", lambda: inter.allgather(1, algorithm="quick")),
        (ValueError, "no operator", lambda: inter.reduce(1, op="total")),
        (ValueError, "read-only", lambda: inter.allgather(b"a", b"ab")),
    ]:
        with pytest.raises(error, match=text):
            call()
    return members(inter, comm)


def test_misuse(ranks):
    assert ranks(3, misuse) == [[2], [2], [0, 1]]


def two_groups(comm):
    inter = comm.intercomm(comm.rank % 2 == 0)
    narrow = inter.split(comm.rank // 2, key=0)
    other = inter.remote_size - 1
    if comm.rank == 0:
        inter.send(5, other)
    elif comm.rank == 3:
        assert inter.recv(np.zeros(1, int), 0) == 5
    made = inter, inter.dup(), narrow, inter.merge()
    return inter.rank, inter.size, inter.remote_size, [members(group, comm) for group in made]


def test_an_inter_communicator(ranks):
    found = ranks(5, two_groups)
    assert found[3] == (1, 2, 3, [[0, 2, 4], [0, 2, 4], [2], [1, 3, 0, 2, 4]])
    assert found[4] == (2, 3, 2, [[1, 3], [1, 3], None, [1, 3, 0, 2, 4]])


def every_collective_across(comm, first):
    side = int(comm.rank >= first)
    inter, groups = comm.intercomm(side), (first, comm.size - first)
    names = [name for name in (*COLLECTIVES, "barrier") if "scan" not in name]
    for name in names:
        for turn, mode in enumerate(MODES * 2):
            where = {"side": side, "root_side": turn % 2, "root": turn % groups[turn % 2]}
            trial = Trial(inter, name, 6, op=compose, **where)
            trial.run(mode, rounds=2)
            if mode != "nonblocking" and name not in ("bcast", "barrier"):
                without_sizes(trial, inter if mode == "blocking" else inter.persistent)


def without_sizes(trial, modes):
    if trial.collective == "reduce_scatter":  # its `out` follows from `x` only as in MPI
        return
    args, keywords = trial.arguments()
    for size in "out", "recv_counts", *["counts"] * ("gather" in trial.collective):
        keywords.pop(size, None)
    result = getattr(modes, trial.collective)(*args, **keywords)
    result = result if modes is trial.comm else result.start().wait()
    assert result is None if trial.out is None else np.array_equal(result, trial.expected(1))


@pytest.mark.parametrize(("first", "second"), [(1, 2), (3, 1), (2, 3)])
def test_every_collective_between_unequal_groups(ranks, first, second):
    ranks(first + second, every_collective_across, first)


def results_made_across(comm):
    second = comm.rank >= 2
    inter, rank = comm.intercomm(second), comm.rank
    root = 1 if second else roundel.ROOT if rank == 1 else None
    records = np.ones((4, 2), PADDED)[::2]
    return [
        inter.reduce(rank + 0.5 if second else None, root=root),
        inter.nonblocking.reduce(float(rank), op="mean", root=root).wait(),
        inter.gather(rank if second else None, root=root),
        inter.gatherv(records if second else None, root=root),
        inter.bcast(rank, root=root),
        inter.allreduce(float(rank), op="mean"),
        inter.reduce_scatter(np.arange(6)[::-1]).tolist(),
    ]


def test_results_that_are_made_between_groups(ranks):
    mate, root, *others = ranks(5, results_made_across)
    assert mate == [None, None, None, None, None, 3, [15, 12, 9]]
    assert [type(root[0]), *root[:2], root[2].tolist()] == [np.float64, 10.5, 3, [2, 3, 4]]
    assert np.array_equal(root[3], np.ones((6, 2), PADDED))
    assert others[2] == [None, None, None, None, 1, 0.5, [2, 0]]


def threads(comm):
    def work(twin, scale):
        for turn in range(60):
            x = np.full(40_000 if turn % 10 == 0 else 3, scale * turn + twin.rank)
            total = twin.nonblocking.allreduce(x).wait() if turn % 3 else twin.allreduce(x)
            assert (total == 3 * scale * turn + 3).all()
            assert twin.objects.allgather((scale, turn)) == [(scale, turn)] * 3
            assert (twin.allreduce(x, op=lambda a, b: a) == scale * turn).all()

    with ThreadPoolExecutor(3) as pool:
        [*pool.map(work, [comm.dup() for _ in range(3)], [1, 1000, 1000_000])]


def test_threads_on_different_communicators(ranks):
    ranks(3, threads)
