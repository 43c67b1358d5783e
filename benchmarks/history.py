"""Time calls beside much that is pending or past, and beside ten times as much.

python benchmarks/history.py
"""

import argparse
import time
from functools import partial

import figures
import numpy as np

import roundel
from roundel.measure.units import format_seconds

COUNTS = 0, 2_000, 20_000
LONG = 10_000  # float64s, which take a rendezvous


def fastest(comm, call, times=300):
    def batch():
        comm.barrier()
        began = time.perf_counter()
        for _ in range(times):
            call()
        return (time.perf_counter() - began) / times

    return min(batch() for _ in range(15))


def swap(comm, length=1):
    peer = 1 - comm.rank
    return partial(comm.sendrecv, np.ones(length), peer, np.ones(length), peer, tag=0)


def dropped_collectives(comm, count):
    x, late = np.ones(1), comm.dup()
    for _ in range(count * (comm.rank == 0)):
        late.nonblocking.allreduce(x)
    seconds = fastest(comm, partial(comm.allreduce, x, np.ones(1)))
    for _ in range(count * comm.rank):
        late.allreduce(x)
    return seconds


def posted_receives(comm, count):
    pending = [comm.nonblocking.recv(np.ones(1), 1 - comm.rank, tag=1 + i) for i in range(count)]
    peer, x, out = 1 - comm.rank, np.ones(1), np.ones(1)

    def call():
        request = comm.nonblocking.recv(out, peer, tag=0)
        comm.send(x, peer)
        request.wait()

    seconds = fastest(comm, call)
    assert all(request.cancel() for request in pending)
    return seconds


def unreceived_messages(comm, count, length=1):
    x, peer = np.ones(length), 1 - comm.rank
    sends = [comm.nonblocking.send(x, peer, tag=1 + i) for i in range(count)]
    seconds = fastest(comm, swap(comm, length))
    for i in range(count):
        comm.recv(x.copy(), peer, tag=1 + i)
    roundel.wait_all(sends)
    return seconds


def persistent_requests(comm, count):
    requests = [comm.persistent.allreduce(np.ones(1)) for _ in range(1 + count)]
    return fastest(comm, lambda: requests[0].start().wait())


def communicators(comm, count):
    comms = [comm.dup() for _ in range(1 + count)]
    return fastest(comm, partial(comms[0].allreduce, np.ones(1), np.ones(1)))


def closing(comm, count):
    pending = [comm.nonblocking.recv(np.ones(1), 1 - comm.rank, tag=1) for _ in range(count)]

    def call():
        with comm.dup() as inner:
            inner.barrier()

    seconds = fastest(comm, call, 30)
    assert all(request.cancel() for request in pending)
    return seconds


ROWS = {
    "`allreduce` | dropped collectives that are pending": dropped_collectives,
    "a message each way | posted receives": posted_receives,
    "`sendrecv` | short messages that wait": unreceived_messages,
    "`sendrecv` of 80 KB | long messages that wait": partial(unreceived_messages, length=LONG),
    "a persistent `allreduce` | persistent requests": persistent_requests,
    "`allreduce` | communicators": communicators,
    "`dup`, `barrier` and `close` | posted receives": closing,
}


def row(text, measure):
    """The counts take turns, because the machine's speed drifts."""
    runs = [[max(roundel.run(measure, 2, (n,), timeout=60)) for n in COUNTS] for _ in range(3)]
    return [text, *map(format_seconds, np.min(runs, axis=0))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    figures.add_option(parser)
    args = parser.parse_args()
    heading = ["Call", "Beside", *(f"{count:,}" for count in COUNTS)]
    figures.report(args.json, figures.table(heading, [row(*each) for each in ROWS.items()]))
