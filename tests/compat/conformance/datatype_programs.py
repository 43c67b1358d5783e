import random

import numpy as np
from mpi4py import MPI
from mpi4py.util import dtlib

BASICS = ["BYTE", "SHORT", "INT", "DOUBLE", "C_DOUBLE_COMPLEX", "DOUBLE_INT", "SHORT_INT"]


def random_type(rng, depth):
    if not depth:
        return getattr(MPI, rng.choice(BASICS))
    old, count = random_type(rng, depth - 1), rng.randint(1, 3)
    lengths = [rng.randint(1, 3) for _ in range(count)]
    places = [4 * place for place in rng.sample(range(-3, 4), count)]
    offsets = [place * abs(old.extent) + 16 * index for index, place in enumerate(places)]
    order = rng.choice([MPI.ORDER_C, MPI.ORDER_F])
    dealt = [MPI.DISTRIBUTE_BLOCK, MPI.DISTRIBUTE_CYCLIC], [MPI.DISTRIBUTE_DFLT_DARG, 2]
    makers = [
        lambda: old.Create_contiguous(count),
        lambda: old.Create_vector(count, lengths[0], places[0] or 3),
        lambda: old.Create_hvector(count, lengths[0], offsets[0]),
        lambda: old.Create_indexed(lengths, places),
        lambda: old.Create_hindexed(lengths, offsets),
        lambda: old.Create_indexed_block(lengths[0], places),
        lambda: old.Create_hindexed_block(lengths[0], offsets),
        lambda: old.Create_subarray([4] * count, lengths, [1] * count, order),
        lambda: old.Create_darray(4, rng.randrange(4), [3, 5], *dealt, [2, 2], order),
        lambda: old.Create_resized(-16, old.extent + 32),
        lambda: MPI.Datatype.Create_struct(lengths, offsets, [old, MPI.INT, old][:count]),
    ]
    return rng.choice(makers)()


def check_random_datatypes(comm):
    rng, fill = random.Random(comm.rank), np.random.default_rng(0)
    for _ in range(60):
        datatype = random_type(rng, rng.randint(1, 3)).Commit()
        yield datatype.size, datatype.Get_extent(), datatype.Get_true_extent()
        middle = abs(datatype.true_lb) + datatype.true_extent + datatype.extent
        memory = fill.integers(1, 256, 2 * middle + 64, "B")
        packed, spread = np.zeros(2 * datatype.size, "B"), np.zeros_like(memory)
        MPI.COMM_SELF.Sendrecv([memory[middle:], 2, datatype], 0, 0, [packed, MPI.PACKED])
        MPI.COMM_SELF.Sendrecv([packed, MPI.PACKED], 0, 0, [spread[middle:], 2, datatype])
        assert ((spread == memory) | (spread == 0)).all()
        yield [int(x @ np.arange(1, len(x) + 1)) for x in (packed, spread)]


def check_named_datatypes(comm):
    for name in [
        *BASICS,
        "CHAR",
        "WCHAR",
        "AINT",
        "LONG_LONG",
        "LONG_DOUBLE_INT",
        "TWOINT",
        "REAL",
    ]:
        datatype = getattr(MPI, name)
        yield datatype.name, datatype.size, datatype.extent, datatype.typestr, datatype.typechar
    yield [MPI._typedict[code].name for code in "?bhilqBHILQfdgFDG"]


def check_decoding(comm):
    for datatype in [
        MPI.INT.Create_vector(2, 3, 4),
        MPI.INT.Create_hindexed([1, 2], [8, 32]),
        MPI.INT.Create_indexed_block(2, [5, 0]),
        MPI.INT.Create_resized(-4, 12),
    ]:
        old, combiner, arguments = datatype.decode()
        yield old.name, combiner, arguments, datatype.contents[:3], datatype.envelope[:4]


def check_packing_by_hand(comm):
    datatype = MPI.INT.Create_vector(2, 1, 2).Commit()
    x, room, out = np.arange(6, dtype="i"), np.zeros(24, "B"), np.full(6, -1, "i")
    yield datatype.Pack(x, room, 4, comm), datatype.Unpack(room, 4, out, comm), out
    yield datatype.Pack_external("external32", x, room, 0), room


def check_numpy_conversions(comm):
    for spec in ["f4", "(2,3)i2", "i1,f8", [("a", "u2", (3,)), ("b", [("c", "c8")])]]:
        for align in (False, True):
            datatype = dtlib.from_numpy_dtype(np.dtype(spec, align=align))
            yield datatype.size, datatype.Get_extent(), str(dtlib.to_numpy_dtype(datatype))
            datatype.Free()
    late = np.dtype({"names": ["f0"], "formats": ["i4"], "offsets": [4], "itemsize": 12})
    assert dtlib.to_numpy_dtype(dtlib.from_numpy_dtype(late)) == late
