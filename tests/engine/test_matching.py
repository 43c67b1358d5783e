"""Messages meet their receives by MPI's rules, however many wait and in whatever order."""

import random

import numpy as np
import pytest

import roundel


def wants(receive, message):
    return all(wanted in (None, given) for wanted, given in zip(receive, message, strict=True))


def match(comm, seed, tags):
    """Rank 0 posts receives, and has the others send, in a random order. A model says who meets."""
    comm, orders, rng = comm.dup(), comm.dup(), random.Random(seed)
    posted, waiting, met, sent = [], [], [], 0

    def send(source, tag):
        nonlocal sent
        sent += 1
        if comm.rank == source:
            orders.recv(bytearray(), 0)
            comm.send(np.array([sent]), 0, tag=tag)
            orders.send(b"", 0)
        elif comm.rank == 0:
            orders.send(b"", source)
            orders.recv(bytearray(), source)
        receive = next((each for each in posted if wants(each[0], (source, tag))), None)
        if receive:
            posted.remove(receive)
            met.append((receive[1], sent))
        else:
            waiting.append(((source, tag), sent))

    def receive(source, tag):
        request = comm.rank or comm.nonblocking.recv(np.zeros(1, int), source, tag=tag)
        message = next((each for each in waiting if wants((source, tag), each[0])), None)
        if message:
            waiting.remove(message)
            met.append((request, message[1]))
        else:
            posted.append(((source, tag), request))

    for share in (0.9, 0.1, 0.5, 0.1, 0.9):
        for _ in range(150):
            if rng.random() < share:
                send(rng.choice([1, 2]), rng.randrange(tags))
            else:
                receive(
                    rng.choice([1, 2, None]), rng.choice([None, *rng.choices(range(tags), k=5)])
                )
    while waiting:
        receive(None, None)
    if comm.rank == 0:
        assert [request.wait()[0] for request, _ in met] == [value for _, value in met]
        assert all(request.cancel() for _, request in posted)
    orders.barrier()


@pytest.mark.parametrize("tags", [3, 200])
def test_wildcards_and_order(ranks, tags):
    ranks(3, match, tags, tags)


def shuffled(comm):
    order = np.random.default_rng(comm.rank).permutation(1500).tolist()
    data = [np.full(9000 if tag % 50 == 0 else 1, tag + comm.rank) for tag in range(len(order))]
    sends = [comm.nonblocking.send(data[tag], 1 - comm.rank, tag=tag) for tag in order]
    for tag in reversed(order):
        assert np.all(comm.recv(data[tag].copy(), tag=tag) == tag + 1 - comm.rank)
    roundel.wait_all(sends)
    requests = [comm.persistent.allreduce(x[:1]) for x in data]
    for _ in range(2):
        for index in order:
            requests[index].start()
        assert [r.wait()[0] for r in requests] == [2 * tag + 1 for tag in range(len(order))]


def test_thousands_in_any_order(ranks):
    ranks(2, shuffled)
