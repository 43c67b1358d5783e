"""The public surface. Later releases must keep all of it, so add to it only on purpose."""

import argparse
import inspect
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import roundel
from roundel.cli import COMMANDS

NAMES = """
    Algorithm Communicator DeadlockError Grid Machine MismatchError MismatchWarning Op
    PersistentRequest ROOT RankFailedError Request RoundelError Team VerificationError
    algorithm catalog from_mpi invite join run simulate verify wait_all wait_any world
"""

FUNCTIONS = """
    Machine(latency, bandwidth, overhead=0.0, reduce_rate=inf, ranks_per_host=None, \
local_latency=None, local_bandwidth=None, copy_rate=inf, call_overhead=0.0, \
cache_bytes=None, memory_rate=inf, fragment_bytes=None)
    Op(function, commutative=False)
    Team(ranks, timeout=None)
    algorithm(collective, *, commutative=False, power_of_two=False, inter=False)
    catalog(collective, *, inter=False)
    from_mpi(comm)
    invite(ranks)
    join(ticket, rank, timeout=60)
    run(fn, ranks, args=(), *, timeout=None, keep_going=False)
    simulate(algorithm, ranks, nbytes, machine, *, root=0, progress=None)
    verify(algorithm, ranks=range(1, 17))
    wait_all(requests)
    wait_any(requests)
    world()
"""

COLLECTIVES = """
    allgather(x, out=None, *, axis=0, algorithm=None)
    allgatherv(x, out=None, *, counts=None, displs=None, axis=0, return_counts=False, \
algorithm=None)
    allreduce(x, out=None, *, op=np.add, algorithm=None)
    alltoall(x, out=None, *, split_axis=0, concat_axis=0, algorithm=None)
    alltoallv(x, counts, out=None, *, recv_counts=None, displs=None, recv_displs=None, \
split_axis=0, concat_axis=0, return_counts=False, algorithm=None)
    barrier(*, algorithm=None)
    bcast(x, *, root=0, algorithm=None)
    exscan(x, out=None, *, op=np.add, algorithm=None)
    gather(x, out=None, *, root=0, axis=0, algorithm=None)
    gatherv(x, out=None, *, counts=None, displs=None, root=0, axis=0, return_counts=False, \
algorithm=None)
    reduce(x, out=None, *, op=np.add, root=0, algorithm=None)
    reduce_scatter(x, out=None, *, op=np.add, axis=0, algorithm=None)
    reduce_scatterv(x, counts, out=None, *, op=np.add, axis=0, algorithm=None)
    scan(x, out=None, *, op=np.add, algorithm=None)
    scatter(x, out=None, *, root=0, axis=0, algorithm=None)
    scatterv(x, counts=None, out=None, *, displs=None, root=0, axis=0, algorithm=None)
"""

MESSAGES = """
    send(x, dest, *, tag=0)
    recv(out=None, source=None, *, tag=None)
    sendrecv(x, dest, out, source, *, tag=0)
"""

COMMUNICATOR = """
    rank
    size
    state
    remote_size
    nonblocking
    persistent
    objects
    probe(source=None, *, tag=None, timeout=None)
    empty(shape, dtype=float)
    sharing()
    explain(collective, x=None, *, op=np.add)
    dup()
    shared(shape, dtype=float)
    split(color, key=0)
    split_by_host()
    grid(shape, periodic=False)
    shuffle(dest, *arrays)
    intercomm(side)
    merge()
    shrink()
    close()
"""

GRID = """
    shape
    coords
    along(axis)
    slices(shape)
    halo(x, width=1)
"""

OBJECTS = """
    allgather(value)
    allreduce(value, *, op='sum')
    alltoall(values)
    bcast(value=None, *, root=0)
    gather(value, *, root=0)
    probe(source=None, *, tag=None, timeout=None)
    recv(source=None, *, tag=None)
    reduce(value, *, op='sum', root=0)
    scatter(values=None, *, root=0)
    send(value, dest, *, tag=0)
"""

REQUEST = """
    cancel()
    source
    tag
    test()
    wait(timeout=None)
"""

BUILDER = """
    rank
    size
    root
    remote_size
    hosts
    input
    output
    among(ranks, input=(), output=(), root=0)
    copy(source, into)
    fence()
    publish(data, peers)
    recv(into, peer)
    reduce(left, right, into)
    remote(rank)
    scratch(like, count=None)
    send(data, peer)
"""

MACHINE = """
    --latency --bandwidth --overhead --reduce-rate --copy-rate --call-overhead
    --ranks-per-host --local-latency --local-bandwidth --cache-bytes --memory-rate --fragment-bytes
"""

FLAGS = {
    "run": "script -m -c -n -np --ranks --bind --label --timeout --grace --keep-going --mpi4py "
    "--trace --share-arrays",
    "bench": "collectives -n --ranks --sizes --dtype --mode --algorithm --shared --vary --time "
    "--json --plot",
    "list": "collective -n --ranks --inter",
    "verify": "file -n --ranks",
    "simulate": f"collective algorithms -n --ranks --sizes --root --plot --goal {MACHINE}",
    "show": f"collective algorithm -n --ranks --root --size -o --output {MACHINE}",
    "tune": "-n --ranks --seconds --max-size -o --output",
    "info": "",
}


def lines(text):
    return {line.strip() for line in text.splitlines()} - {""}


def spelt(name, value):
    """A name, with its parameters if it can be called."""
    if not callable(value):
        return name
    parameters = inspect.signature(value).parameters.values()
    bare = inspect.Signature([one.replace(annotation=one.empty) for one in parameters])
    return f"{name}{bare}".replace(repr(np.add), "np.add").replace(repr(float), "float")


def names(value):
    return {name for name in dir(value) if not name.startswith("_")}


def surface(value):
    return {spelt(name, getattr(value, name, None)) for name in names(value)}


def test_the_names():
    assert sorted(roundel.__all__) == sorted(NAMES.split())
    assert all(hasattr(roundel, name) for name in roundel.__all__)


def test_the_functions():
    wanted = [name for name in roundel.__all__ if name.islower()] + ["Machine", "Op", "Team"]
    assert {spelt(name, getattr(roundel, name)) for name in wanted} == lines(FUNCTIONS)


def surfaces_on_a_rank(comm):
    requests = comm.nonblocking.barrier(), comm.persistent.barrier()
    requests[0].wait()
    return [*map(surface, (comm, comm.nonblocking, comm.persistent, comm.objects, *requests))]


def test_a_team():
    methods = {name: each for name, each in vars(roundel.Team).items() if name[0] != "_"}
    signatures = {spelt(name, each) for name, each in methods.items()}
    assert signatures == {"run(self, fn, args=())", "restart(self)"}


def test_communicators_and_requests(ranks):
    comm, nonblocking, persistent, objects, request, again = ranks(1, surfaces_on_a_rank)[0]
    assert comm == lines(COLLECTIVES + MESSAGES + COMMUNICATOR)
    assert nonblocking == persistent == lines(COLLECTIVES + MESSAGES)
    assert objects == lines(OBJECTS)
    for_asyncio = {"send(value)", "throw(*error)"}  # the docs leave these out
    assert request == lines(REQUEST) | for_asyncio
    assert again == request | {"start()", "close()"}


def what_a_grid_adds(comm):
    grid = comm.grid(1)
    assert isinstance(grid, roundel.Communicator)
    pairs = (grid, comm), (grid.nonblocking, comm.nonblocking), (grid.persistent, comm.persistent)
    return [surface(more) ^ surface(less) for more, less in pairs]


def test_grids(ranks):
    assert ranks(1, what_a_grid_adds)[0] == [lines(GRID), *[{"halo(x, width=1)"}] * 2]


def test_algorithms_and_predictions():
    seen = []

    @roundel.algorithm("barrier")
    def alone(s):
        seen.append(surface(s))

    machine = roundel.Machine(1e-6, 1e9)
    prediction = roundel.simulate(alone, 1, 0, machine)
    # The docs leave these out, so they are not public. Roundel's own folders share them.
    internal = {"definition", "schedule", "unmet", "write"}
    conditions = {"commutative", "power_of_two", "inter"}
    assert names(alone) - internal == {"collective", "name", *conditions}
    assert seen[0] - internal == lines(BUILDER)
    assert names(prediction) == {"seconds", "rounds", "messages", "bytes", "scratch"}
    assert names(machine) == set(inspect.signature(roundel.Machine).parameters)
    assert names(roundel.Op(np.add)) == {"function", "commutative"}


def test_the_errors():
    errors = [getattr(roundel, name) for name in roundel.__all__ if name.endswith("Error")]
    assert all(issubclass(error, roundel.RoundelError) for error in errors)
    assert all(names(error) == names(Exception) for error in errors)
    assert names(roundel.RankFailedError("text", 1)) - names(Exception) == {"rank"}


def test_the_reference_names_everything():
    page = (Path(__file__).parents[1] / "docs" / "api.md").read_text()
    pinned = COLLECTIVES + MESSAGES + COMMUNICATOR + GRID + OBJECTS + REQUEST
    for line in lines(pinned) | set(NAMES.split()):
        documented = re.sub(r"(, \*)?, algorithm=None|\*, algorithm=None", "", line)
        assert re.search(rf"[`.]{re.escape(documented.replace(chr(39), chr(34)))}[`.]", page), line


@pytest.mark.parametrize("command", sorted({*COMMANDS, *FLAGS}))
def test_the_commands(command):
    parser = argparse.ArgumentParser(add_help=False)
    import_module(f"roundel.cli.{command}").configure(parser)
    found = [word for action in parser._actions for word in action.option_strings or [action.dest]]
    assert command in COMMANDS
    assert sorted(found) == sorted(FLAGS[command].split())
