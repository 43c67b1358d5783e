"""Random nested datatypes beside a plain model of MPI's type map. Each of two ranks runs this."""

import itertools
import math
import random
import sys
from typing import NamedTuple

import numpy as np

from roundel import MPI

BASICS = [MPI.BYTE, MPI.SHORT, MPI.INT, MPI.DOUBLE]
DEFAULT = MPI.DISTRIBUTE_DFLT_DARG
MOST_ENTRIES, LONG, MOST_MEMORY = 2000, 300_000, 8 << 20


class Model(NamedTuple):
    entries: list[tuple[int, int]]
    """The offset and the length of each basic element, in order."""
    lb: int = 0
    extent: int = 0
    alignment: int = 1


def laid_out(copies, padded=False):
    """A model at each of some byte offsets."""
    if not copies:
        return Model([])
    entries = [(at + offset, n) for old, at in copies for offset, n in old.entries]
    lb = min(at + old.lb for old, at in copies)
    extent = max(at + old.lb + old.extent for old, at in copies) - lb
    alignment = max(old.alignment for old, _ in copies)
    return Model(entries, lb, extent + (-extent % alignment if padded else 0), alignment)


def blocks(olds, lengths, offsets, padded=False):
    fields = zip(olds, lengths, offsets, strict=False)
    return laid_out([(old, at + i * old.extent) for old, n, at in fields for i in range(n)], padded)


def part_of_array(old, sizes, chosen, order):
    """`chosen` has the indices along each axis."""
    if order == MPI.ORDER_F:
        sizes, chosen = sizes[::-1], chosen[::-1]
    cells = [int(np.ravel_multi_index(cell, sizes)) for cell in itertools.product(*chosen)]
    made = laid_out([(old, cell * old.extent) for cell in cells])
    return made._replace(lb=0, extent=math.prod(sizes) * old.extent)


def random_subarray(rng, datatype, old, order):
    sizes = [rng.randint(1, 5) for _ in range(rng.randint(1, 3))]
    counts = [rng.randint(rng.random() > 0.05, size) for size in sizes]
    starts = [rng.randint(0, size - count) for size, count in zip(sizes, counts, strict=True)]
    chosen = [range(start, start + count) for start, count in zip(starts, counts, strict=True)]
    made = datatype.Create_subarray(sizes, counts, starts, order)
    return made, part_of_array(old, sizes, chosen, order)


def random_darray(rng, datatype, old, order):
    grid = [rng.randint(1, 3) for _ in range(rng.randint(1, 3))]
    sizes = [rng.randint(1, 24 // len(grid)) for _ in grid]
    rank = rng.randrange(math.prod(grid))
    ways, arguments, chosen = [], [], []
    for size, ranks, coordinate in zip(sizes, grid, np.unravel_index(rank, grid), strict=True):
        least, more = -(-size // ranks), rng.randint(1, 3)
        way, argument, block = rng.choice(
            [
                (MPI.DISTRIBUTE_BLOCK if ranks > 1 else MPI.DISTRIBUTE_NONE, DEFAULT, least),
                (MPI.DISTRIBUTE_BLOCK, least + more - 1, least + more - 1),
                (MPI.DISTRIBUTE_CYCLIC, DEFAULT, 1),
                (MPI.DISTRIBUTE_CYCLIC, more + 1, more + 1),
            ]
        )
        ways.append(way)
        arguments.append(argument)
        chosen.append([i for i in range(size) if i // block % ranks == coordinate])
    made = datatype.Create_darray(math.prod(grid), rank, sizes, ways, arguments, grid, order)
    return made, part_of_array(old, sizes, chosen, order)


def random_type(rng, depth):
    """A datatype and its model."""
    if not depth:
        basic = rng.choice(BASICS)
        return basic, Model([(0, basic.size)], 0, basic.size, basic.size)
    datatype, old = random_type(rng, depth - 1)
    if len(old.entries) > MOST_ENTRIES // 20:
        return datatype, old
    count, length, *lengths = rng.choices(range(5), [1, 6, 6, 4, 3], k=6)
    lengths, same, olds = lengths[:count], [length] * count, [old] * count
    stride, places = rng.randint(-6, 6), rng.sample(range(-12, 12), count)
    step = stride * old.extent + rng.choice([0, 0, 1, 8])
    scaled = [place * old.extent for place in places]
    offsets = [offset + rng.choice([0, 0, 3, 16]) for offset in scaled]
    order = rng.choice([MPI.ORDER_C, MPI.ORDER_F])
    match rng.randrange(12):
        case 0:
            return datatype.Create_contiguous(count), blocks([old], [count], [0])
        case 1:
            made = datatype.Create_vector(count, length, stride)
            return made, blocks(olds, same, [i * stride * old.extent for i in range(count)])
        case 2:
            made = datatype.Create_hvector(count, length, step)
            return made, blocks(olds, same, [i * step for i in range(count)])
        case 3:
            return datatype.Create_indexed(lengths, places), blocks(olds, lengths, scaled)
        case 4:
            made = datatype.Create_hindexed(np.array(lengths, "i"), np.array(offsets, "q"))
            return made, blocks(olds, lengths, offsets)
        case 5:
            return datatype.Create_indexed_block(length, places), blocks(olds, same, scaled)
        case 6:
            return datatype.Create_hindexed_block(length, offsets), blocks(olds, same, offsets)
        case 7:
            return random_subarray(rng, datatype, old, order)
        case 8:
            return random_darray(rng, datatype, old, order)
        case 9:
            lb, extent = rng.randint(-9, 9), rng.choice([old.extent + 5, -old.extent, 4, 0])
            return datatype.Create_resized(lb, extent), old._replace(lb=lb, extent=extent)
    members = rng.choices([(datatype, old), random_type(rng, rng.randrange(depth))], k=count)
    datatypes, models = [member[0] for member in members], [member[1] for member in members]
    mixed = any(member != datatypes[0] for member in datatypes)
    made = MPI.Datatype.Create_struct(lengths, offsets, datatypes)
    return made, blocks(models, lengths, offsets, padded=mixed)


def check_bounds(datatype, model):
    size = sum(n for _, n in model.entries)
    low = min((offset for offset, _ in model.entries), default=0)
    high = max((offset + n for offset, n in model.entries), default=0)
    assert datatype.size == size
    assert datatype.Get_extent() == (model.lb, model.extent)
    assert datatype.Get_true_extent() == (low, high - low)
    status, some = MPI.Status(), len(model.entries) * 2 // 3
    status.Set_elements(datatype, some)
    assert status.count == sum(n for _, n in model.entries[:some])
    assert status.Get_elements(datatype) == some


class Elements:
    """`count` elements in memory that has a margin at both ends."""

    def __init__(self, model, count):
        one = np.array([offset + i for offset, n in model.entries for i in range(n)], int)
        places = (np.arange(count)[:, None] * model.extent + one).ravel()
        self.origin = 8 - places.min(initial=0)
        self.places = places + self.origin
        self.length = max(self.places.max(initial=0), self.origin + abs(count * model.extent)) + 9
        # MPI forbids a receive into a byte twice.
        self.receivable = np.bincount(self.places).max(initial=0) <= 1

    def filled(self, *seed):
        return np.random.default_rng(seed).integers(1, 256, self.length, "B")

    def holding(self, packed):
        memory = np.zeros(self.length, "B")
        memory[self.places] = packed
        return memory


def check_packing(datatype, model, count):
    elements = Elements(model, count)
    memory, window = (
        elements.filled(0),
        slice(elements.origin, elements.origin + count * model.extent),
    )
    packed = np.zeros(len(elements.places) + 4, "B")
    assert datatype.Pack(memory[window], packed, 3, MPI.COMM_SELF) == len(packed) - 1
    assert np.array_equal(packed, [0, 0, 0, *memory[elements.places], 0])
    if elements.receivable:
        out = np.zeros_like(memory)
        assert datatype.Unpack(packed, 3, out[window], MPI.COMM_SELF) == len(packed) - 1
        assert np.array_equal(out, elements.holding(packed[3:-1]))


def check_calls(comm, datatype, model, count):
    """From the datatype to plain bytes, the reverse, and from the datatype to itself."""
    elements, peer = Elements(model, count), 1 - comm.rank
    typed, plain = (count, elements.origin, datatype), (len(elements.places), 0, MPI.BYTE)
    pairs = [(typed, plain), (plain, typed), (typed, typed)][: 3 if elements.receivable else 1]
    for turn, (sent, received) in enumerate(pairs * 2):
        inputs = [elements.filled(turn, rank) for rank in range(2)]
        packed = [memory[elements.places] for memory in inputs]
        source = (inputs if sent is typed else packed)[comm.rank]
        wanted = [elements.holding(each) if received is typed else each for each in packed]

        out = np.zeros_like(wanted[peer])
        sendbuf = [source[sent[1] :], sent[0], sent[2]]
        if sent is typed and turn % 2:  # wholly inside its buffer, which C can see for itself
            sendbuf = [source, 1, datatype.Create_hindexed([count], [elements.origin]).Commit()]
        comm.Sendrecv(sendbuf, peer, 0, [out[received[1] :], received[0], received[2]], peer)
        assert np.array_equal(out, wanted[peer])

        out = np.zeros(2 * len(out), "B")
        starts = [received[1], received[1] + len(out) // 2]
        comm.Alltoallw(
            [source, [sent[0]] * 2, [sent[1]] * 2, [sent[2]] * 2],
            [out, [received[0]] * 2, starts, [received[2]] * 2],
        )
        assert np.array_equal(out, np.concatenate(wanted))


def main(comm, seeds):
    long_ones = 0
    for seed in range(seeds):
        rng = random.Random(seed)
        datatype, model = random_type(rng, rng.randint(1, 4))
        try:
            check_bounds(datatype.Commit(), model)
            if len(model.entries) > MOST_ENTRIES:
                continue
            if model.extent > 0:
                check_packing(datatype, model, rng.randint(1, 3))
            check_calls(comm, datatype, model, rng.randint(1, 3))
            count = LONG // (datatype.size or 1) + 1
            if seed % 8 == 0 and datatype.size and count * abs(model.extent) < MOST_MEMORY:
                check_calls(comm, datatype, model, count)
                long_ones += 1
        except BaseException as error:
            error.add_note(f"with the seed {seed}")
            raise
    assert long_ones > seeds // 20


if __name__ == "__main__":
    main(MPI.COMM_WORLD, int(sys.argv[1]))
