from common import MODES, blank, call, data, failure, halves
from mpi4py import MPI

LIKENESS = {getattr(MPI, name): name for name in ("IDENT", "CONGRUENT", "SIMILAR", "UNEQUAL")}


def named(ranks):
    return [{MPI.UNDEFINED: "none", MPI.PROC_NULL: "nobody"}.get(rank, rank) for rank in ranks]


def summary(comm):
    if not comm:
        return type(comm).__name__, None
    found = type(comm).__name__, comm.rank, comm.allgather(MPI.COMM_WORLD.rank)
    comm.Free()
    return found


def check_groups(comm):
    group, last = comm.group, comm.size - 1
    even, backwards = group.Range_incl([(0, last, 2)]), group.Range_incl([(last, 0, -1)])
    for made in [
        *(even, backwards, group.Excl([0]), group.Incl([]), group.Range_excl([(0, last, 3)])),
        *(
            way(a, b)
            for a, b in [(backwards, even), (even, backwards)]
            for way in (MPI.Group.Union, MPI.Group.Intersection, MPI.Group.Difference)
        ),
    ]:
        ranks = named([made.rank, *group.Translate_ranks(None, made)])
        yield made.size, ranks, LIKENESS[made.Compare(group)]


def check_making_communicators(comm):
    rank, last = comm.rank, comm.size - 1
    some = comm.group.Range_incl([(last, 0, -2)])
    twin, request = comm.Idup()
    request.Wait()
    backwards = comm.Split(0, -rank)
    yield [LIKENESS[comm.Compare(other)] for other in (comm, twin, backwards, MPI.COMM_SELF)]
    yield summary(twin), summary(backwards), summary(comm.Create(some))
    yield summary(comm.Split(rank % 2 if rank != 2 else MPI.UNDEFINED, -rank))
    yield summary(comm.Split_type(MPI.COMM_TYPE_SHARED))
    if some.rank != MPI.UNDEFINED:
        yield summary(comm.Create_group(some)), summary(comm.Create_group(some))


def check_two_groups(comm):
    if comm.size == 1:
        return
    inter, status = halves(comm), MPI.Status()
    yield inter.is_inter, inter.remote_group.Translate_ranks(None, comm.group)
    yield summary(inter.Merge(high=comm.rank % 2 == 0)), summary(inter.Dup())
    yield summary(inter.Split(inter.rank // 2)), summary(inter.Create(inter.group.Incl([0])))
    if inter.rank < inter.remote_size:
        yield inter.sendrecv(comm.rank, inter.rank, status=status), status.source
    inter.Free()


def check_attributes_names_and_subclasses(comm):
    class Mine(MPI.Intracomm):
        pass

    deleted = []
    copied = MPI.Comm.Create_keyval(
        lambda c, k, value: value + 1, lambda c, k, v: deleted.append(v)
    )
    left_behind = MPI.Comm.Create_keyval()
    comm.Set_attr(copied, 1)
    comm.Set_attr(left_behind, "here")
    twin = Mine(comm).Dup()
    yield type(twin).__name__, twin.Get_attr(copied), twin.Get_attr(left_behind), twin.name
    twin.name = "twin"
    twin.Set_attr(copied, 7)
    yield MPI.Comm(twin).name, MPI.COMM_WORLD.name, MPI.Comm.f2py(twin.py2f()) == twin
    twin.Free()
    comm.Delete_attr(copied)
    yield deleted, bool(twin), twin == MPI.COMM_NULL
    info = MPI.Info.Create({"a": "1"})
    info["b"] = "2"
    yield info.Dup().items(), info.Get("c"), info.pop("a"), failure(info.Delete, "a")


def neighbour_collectives(comm):
    rank, (inward, outward) = comm.rank, comm.degrees
    for mode in MODES:
        outs = [blank(2 * inward) for _ in range(5)]
        x, spread = data(rank, 2 * outward), ([1] * inward, [2 * n for n in range(inward)])
        call(comm, mode, "Neighbor_allgather", data(rank, 2), outs[0])
        call(comm, mode, "Neighbor_allgatherv", data(rank, 1), [outs[1], spread])
        call(comm, mode, "Neighbor_alltoall", x, outs[2])
        call(comm, mode, "Neighbor_alltoallv", [x, 1, 2, "l"], [outs[3], spread])
        sent = [x, [1] * outward, [16 * n for n in range(outward)], [MPI.LONG] * outward]
        received = [outs[4], [1] * inward, [8 * n for n in range(inward)], [MPI.LONG] * inward]
        call(comm, mode, "Neighbor_alltoallw", sent, received)
        yield mode, outs
    yield (
        comm.neighbor_allgather(rank),
        comm.neighbor_alltoall(list(map(str, named(comm.outedges)))),
    )
    comm.Free()


def check_grid(comm):
    yield [MPI.Compute_dims(n, axes) for n in (1, 12, 17, 72, 360) for axes in (2, 3, [0, 1, 0])]
    dims = [comm.size // 2 or 1, min(comm.size, 2)]
    grid = comm.Create_cart(dims, periods=[True, False])
    if not grid:
        return
    yield grid.topo, named(grid.inedges), named(grid.Shift(0, 3)), named(grid.Shift(1, -1))
    yield grid.Get_cart_rank([-1, 0]), grid.Get_coords(grid.size - 1), summary(grid.Sub([0, 1]))
    yield from neighbour_collectives(grid.Dup())
    grid.Free()


def check_graphs(comm):
    rank, size = comm.rank, comm.size
    edges = [(r + step) % size for r in range(size) for step in (1, -1)]
    graph = comm.Create_graph(range(2, 2 * size + 1, 2), edges)
    yield graph.topo, graph.dims, graph.neighbors, graph.Get_neighbors(0)
    graph.Free()
    lower, higher = list(range(rank)), list(range(rank + 1, size))
    scattered = comm.Create_dist_graph([rank], [len(higher)], higher, higher)
    sources, destinations, (inward, outward) = scattered.Get_dist_neighbors()
    yield sorted(zip(sources, inward, strict=True)), sorted(zip(destinations, outward, strict=True))
    scattered.Free()
    yield from neighbour_collectives(
        comm.Create_dist_graph_adjacent([*lower, rank], [rank, *higher])
    )
