"""Collective calls on any dtype and layout, and the results that plain NumPy expects of them.

Where `oracle.Trial` varies the algorithm on plain arrays, a `Case` varies the arrays. All ranks
draw the same numbers from `common`, and each draws its own from `own`.
"""

import math
from functools import reduce
from random import Random

import ml_dtypes
import numpy as np
from oracle import REDUCING, ROOTED

COLLECTIVES = (
    *("alltoall", "alltoallv", "allgather", "allgatherv", "gather", "gatherv"),
    *("scatter", "scatterv", "bcast", *REDUCING),
)
PADDED = np.dtype([("value", "f8"), ("index", "i4")], align=True)
RECORDS = [
    PADDED,
    np.dtype([("a", "u1"), ("b", "f8")]),
    np.dtype([("inner", [("a", ">i2"), ("b", "<f4")]), ("c", "i8", (2,))]),
    np.dtype([("vector", ">f4", (3,))]),
]
NUMBERS = [*map(np.dtype, [*"bBhHiIlLefdgFDG", ml_dtypes.bfloat16, ">i4", ">f8", ">c8", ">f2"])]
OTHERS = [*map(np.dtype, ["?", "M8[s]", ">M8[D]", "m8[ms]", "S3", "U2", ">U2", "V5"])]
DTYPES = [*NUMBERS, *RECORDS, *OTHERS]


def values(dtype, shape, *key):
    """Numbers below 24, whose sums every dtype holds exactly, that vary with position and `key`."""
    dtype = np.dtype(dtype)
    if dtype.names:
        array = np.zeros(shape, dtype)
        for index, name in enumerate(dtype.names):
            array[name] = values(dtype[name].base, array[name].shape, index, *key)
        return array
    if dtype.kind == "V" and dtype.type is np.void:
        return values("u1", (*shape, dtype.itemsize), *key).view(dtype).reshape(shape)
    mixed = np.arange(math.prod(shape), dtype=np.uint32) + np.uint32(hash(key) % 2**32)
    mixed *= np.uint32(2654435761)
    mixed = (mixed ^ mixed >> 15) * np.uint32(2246822519) >> 16
    return (mixed % (2 if dtype.kind == "b" else 24)).astype(dtype).reshape(shape)


def last_odd(a, b):
    """Associative, and far from commuting."""
    return np.where(b % 2 == 1, b, a)


def operators_for(dtype):
    if dtype.names:
        return [np.add, np.maximum]
    if dtype.kind in "SU" or dtype.type is np.void:
        return [lambda a, b: b]
    return {
        "b": [np.logical_or, np.logical_xor],
        "M": [np.minimum, np.maximum],
        "m": [np.add, np.maximum],
        "c": [np.add],
        "i": [np.add, np.minimum, np.bitwise_xor, last_odd],
    }.get(dtype.kind, [np.add, np.maximum, last_odd])


def fold(op, arrays):
    first = arrays[0]
    if not first.dtype.names:
        return reduce(op, arrays).astype(first.dtype)
    result = np.zeros_like(first)
    for name in first.dtype.names:
        result[name] = fold(op, [array[name] for array in arrays])
    return result


LAYOUTS = "plain", "strided", "reversed", "fortran", "column", "unaligned", "shared"


def random_view(shape, seed):
    """The shape of a larger array, and what gives its view with random steps and order of axes."""
    random = Random(seed)
    order, outer, cuts = random.sample(range(len(shape)), len(shape)), [], []
    order = order if random.random() < 0.5 else sorted(order)
    for axis in order:
        step, margin = random.choice([1, 1, 1, 1, 2, -1, -2]), random.choice([0, 0, 1])
        end = margin + shape[axis] * abs(step)
        outer.append(end + margin)
        cuts.append((slice(margin, end), slice(None, None, step)))
    inside, steps = zip(*cuts, strict=True)
    return tuple(outer), lambda whole: whole[inside][steps].transpose(np.argsort(order))


class Memory:
    """An array in one of the `LAYOUTS`, as a `view` of a `whole` that has other values too.

    A layout may also be a seed for `random_view`. Every fourth of those is in shared memory.
    """

    def __init__(self, comm, layout, shape, dtype):
        rows, rest = shape[0], shape[1:]
        outer, self.view = {
            "strided": ((2 * rows, *rest), lambda whole: whole[1::2]),
            "reversed": (shape, lambda whole: whole[::-1]),
            "fortran": (shape[::-1], lambda whole: whole.T),
            "column": ((*shape, 2), lambda whole: whole[..., 1]),
        }.get(layout, ((rows + 4, *rest), lambda whole: whole[2:-2]))
        if isinstance(layout, int):
            outer, self.view = random_view(shape, layout)
            layout = "plain" if layout % 4 else "shared"
        if layout == "unaligned":
            raw = np.empty(math.prod(outer) * dtype.itemsize + 1, np.uint8)
            self.whole = np.ndarray(outer, dtype, raw, offset=1)
        else:
            self.whole = (comm.empty if layout == "shared" else np.empty)(outer, dtype)
        self.whole[...] = values(dtype, outer, -1)


class Part:
    """Some rows of a `Memory`, and the blocks that lie in them."""

    def __init__(self, counts, scattered, own):
        self.counts, self.displs, self.rows = counts, [0] * len(counts), 0
        order = own.sample(range(len(counts)), len(counts)) if scattered else range(len(counts))
        for index in order:
            self.displs[index] = self.rows + (own.randrange(3) if scattered else 0)
            self.rows = self.displs[index] + counts[index]
        self.scattered, self.memory, self.start = scattered, None, 0

    def within(self, whole):
        return self.memory.view(whole)[self.start : self.start + self.rows]

    def store(self, blocks, array):
        for start, block in zip(self.displs, blocks, strict=True):
            array[start : start + len(block)] = block


class Case:
    """One rank's share of a call. `layouts` are those of `x` and `out`.

    The second may also be None, for no `out`, or "overlap", for one in the memory of `x`.
    """

    def __init__(self, comm, collective, dtype, shape, mode, layouts, common, own):
        self.comm, self.collective, self.dtype, self.mode = comm, collective, dtype, mode
        self.kind, self.row_shape = collective.removesuffix("v"), shape[1:]
        self.root, self.op = common.randrange(comm.size), common.choice(operators_for(dtype))
        self.key, self.turn, self.request = common.randrange(2**32), 0, None
        self.sized = mode == "nonblocking" or common.random() < 0.6
        self.label = f"{mode} {collective} of {dtype}{shape}, {layouts}, root {self.root}"
        self._choose_lengths(shape[0], common)
        self._lay_out(*layouts, own)
        self.keywords = self._keywords(own)

    def start(self):
        self.turn += 1
        if self.source:
            blocks = [self._block(self.comm.rank, target) for target in self.targets]
            self.source.store(blocks, self.source.within(self.source.memory.whole))
        self.before = {memory: memory.whole.copy() for memory in self.memories}
        if self.request is None:
            modes = self.comm if self.mode == "blocking" else getattr(self.comm, self.mode)
            self.request = getattr(modes, self.collective)(self.x, **self.keywords)
        if self.mode == "persistent":
            self.request.start()
        return self

    def finish(self):
        """Check the result, and that nothing else has changed."""
        result = self.request if self.mode == "blocking" else self.request.wait()
        self.request = self.request if self.mode == "persistent" else None
        if self.target is None:
            assert result is (self.x if self.kind == "bcast" else None), self.label
        elif self.out is None:
            expected = np.zeros((self.target.rows, *self.row_shape), self.dtype)
            self.target.store(self._expected(), expected)
            assert result.dtype == self.dtype, self.label
            assert np.array_equal(result, expected[: self._end()]), self.label
        else:
            assert result is self.out, self.label
            model = self.before[self.target.memory]
            self.target.store(self._expected(), self.target.within(model))
        for memory, model in self.before.items():
            assert np.array_equal(memory.whole, model), self.label

    def _choose_lengths(self, rows, common):
        ranks, rank = range(self.comm.size), self.comm.rank
        choices = [rows, rows, 0, rows // 2 + 1] if self.kind != self.collective else [rows]
        table = [[common.choice(choices) for _ in ranks] for _ in ranks]
        if common.random() < 0.5:  # as an alltoallv in place needs
            table = [[table[min(a, b)][max(a, b)] for b in ranks] for a in ranks]
        self._length = lambda source, target: table[0 if "scatter" in self.kind else source][
            target or 0
        ]
        is_root = rank == self.root
        self.targets = [*ranks] if self.kind == "alltoall" or "scatter" in self.kind else [None]
        self.sources = [*ranks[: {"scan": rank + 1, "exscan": rank}.get(self.kind)]]
        if self.kind in ("scatter", "bcast"):
            self.targets = self.targets if is_root else []
            self.sources = [] if is_root and self.kind == "bcast" else [self.root]
        elif self.kind in ("gather", "reduce") and not is_root:
            self.sources = []
        self._mine = rank if self.kind == "alltoall" or "scatter" in self.kind else None

    def _lay_out(self, x_layout, out_layout, own):
        rank, uneven = self.comm.rank, self.collective.endswith("v")
        sent = [self._length(rank, target) for target in self.targets]
        received = [self._length(source, self._mine) for source in self.sources]
        received = received[:1] if self.collective in REDUCING else received
        loose = uneven and own.random() < 0.4
        source = Part(sent, loose and self.kind in ("alltoall", "scatter"), own) if sent else None
        spreads = loose and "scatter" not in self.kind
        target = Part(received, spreads, own) if received else None
        needs_out = self.kind == "bcast" or (self.mode == "nonblocking" and not source)
        parts = [part for part in (source, target if out_layout or needs_out else None) if part]
        if out_layout == "overlap" and len(parts) == 2:
            shorter, longer = sorted(parts, key=lambda part: part.rows)
            usual = longer.displs[min(rank, len(longer.displs) - 1)]
            shorter.start = own.choice([0, usual, usual, own.randrange(longer.rows + 1)])
            rows = max(longer.rows, shorter.start + shorter.rows)
            source.memory = target.memory = self._memory(x_layout, rows)
        else:
            for part in parts:
                has_own = part is target and out_layout not in (None, "overlap")
                part.memory = self._memory(out_layout if has_own else x_layout, part.rows)
        self.source, self.target, self.memories = source, target, {p.memory for p in parts}
        self.x, self.out = (
            part.within(part.memory.whole) if part in parts else None for part in (source, target)
        )
        if self.x is not None and own.random() < 0.25:
            self.x.flags.writeable = False
        if self.kind == "bcast" and target:
            self.x = self.out

    def _memory(self, layout, rows):
        return Memory(self.comm, layout, (rows, *self.row_shape), self.dtype)

    def _keywords(self, own):
        keywords = {} if self.kind == "bcast" else {"out": self.out}
        if self.collective in REDUCING:
            keywords["op"] = self.op
        if self.collective in ROOTED:
            keywords["root"] = self.root
        if self.kind == self.collective:
            return keywords
        table = own.choice([list, tuple, np.array, np.int32, np.uint32, iter, _strided])
        if self.source and "gather" not in self.kind:
            keywords["counts"] = table(self.source.counts)
            if self.source.scattered:
                keywords["displs"] = table(self.source.displs)
        if self.target and "scatter" not in self.kind:
            prefix = "recv_" if self.kind == "alltoall" else ""
            if self.sized:
                keywords[f"{prefix}counts"] = table(self.target.counts)
            if self.target.scattered:
                keywords[f"{prefix}displs"] = table(self.target.displs)
        return keywords

    def _block(self, source, target):
        shape = (self._length(source, target), *self.row_shape)
        return values(self.dtype, shape, self.key, self.turn, source, target or 0)

    def _expected(self):
        blocks = [self._block(source, self._mine) for source in self.sources]
        return [fold(self.op, blocks)] if self.collective in REDUCING else blocks

    def _end(self):
        blocks = zip(self.target.displs, self.target.counts, strict=True)
        return max((start + count for start, count in blocks if count), default=0)


def _strided(numbers):
    return np.repeat(numbers, 2)[::2]
