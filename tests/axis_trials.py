"""Random collectives along any axes, against `np.split` and `np.concatenate`."""

from itertools import accumulate
from random import Random

import numpy as np
from programs import DTYPES, Memory, fold, operators_for, values

KINDS = "alltoall", "alltoall", "allgather", "gather", "scatter", "reduce_scatter"
MODES = "blocking", "blocking", "nonblocking", "persistent"


def resized(shape, axis, length):
    return (*shape[:axis], length, *shape[axis + 1 :])


class Trial:
    """One call. All ranks draw the same numbers from `common`, and each its own from `own`."""

    def __init__(self, comm, common, own):
        self.comm, self.own, self.key = comm, own, common.randrange(2**32)
        self.kind, self.mode = common.choice(KINDS), common.choice(MODES)
        self.uneven, self.dtype = common.random() < 0.5, common.choice(DTYPES)
        self.root, self.op = common.randrange(comm.size), common.choice(operators_for(self.dtype))
        self.shape = [common.choice([1, 2, 2, 3, 3, 5]) for _ in range(common.randint(1, 4))]
        odd = common.choice([0, 700] + [None] * 10)
        if odd is not None:
            self.shape[common.randrange(len(self.shape))] = odd
        self.cut = self.join = common.randrange(len(self.shape))
        if self.kind == "alltoall":
            self.join = common.randrange(len(self.shape))
        self.sized = self.mode == "nonblocking" or common.random() < 0.5
        self.table = [[common.randrange(4) for _ in range(comm.size)] for _ in range(comm.size)]
        self.label = str({name: value for name, value in vars(self).items() if name != "own"})

    def block(self, source, target):
        shape, scatters = self.shape, "scatter" in self.kind
        target = 0 if "gather" in self.kind else target
        if self.uneven and self.cut != self.join:
            shape = resized(shape, self.cut, self.table[0][target])
            shape = resized(shape, self.join, self.table[-1][source])
        elif self.uneven:
            shape = resized(shape, self.cut, self.table[0 if scatters else source][target])
        return values(self.dtype, tuple(shape), self.key, source, target)

    def spread(self, blocks, axis, may_have_gaps):
        """The blocks in one array, and their displacements if those aren't the usual ones."""
        if not (self.uneven and may_have_gaps and self.own.random() < 0.3):
            return np.concatenate(blocks, axis, dtype=self.dtype), None
        gap = np.zeros(resized(blocks[0].shape, axis, 1), self.dtype)
        starts = [*accumulate((block.shape[axis] + 1 for block in blocks[::-1]), initial=1)]
        parts = [part for block in blocks[::-1] for part in (gap, block)]
        return np.concatenate(parts, axis, dtype=self.dtype), starts[-2::-1]

    def memory(self, shape):
        layout = self.own.choice(["plain", "unaligned", self.own.randrange(2**32)])
        return Memory(self.comm, layout, shape, self.dtype)

    def keywords(self):
        cut, join = (axis - self.own.choice([0, len(self.shape)]) for axis in (self.cut, self.join))
        if self.kind == "alltoall":
            return {"split_axis": cut, "concat_axis": join}
        extra = {"gather": {"root": self.root}, "scatter": {"root": self.root}}
        return {"axis": cut} | (extra | {"reduce_scatter": {"op": self.op}}).get(self.kind, {})

    def input(self, keywords):
        rank, gathers = self.comm.rank, "gather" in self.kind
        if self.kind == "scatter" and rank != self.root:
            return None
        blocks = [self.block(rank, target) for target in range(1 if gathers else self.comm.size)]
        data, displs = self.spread(blocks, self.cut, self.kind in ("alltoall", "scatter"))
        if self.uneven and not gathers:
            keywords["counts"] = [block.shape[self.cut] for block in blocks]
        if displs:
            keywords["displs"] = displs
        memory = self.memory(data.shape)
        memory.view(memory.whole)[...] = data
        return memory.view(memory.whole)

    def expected(self, keywords):
        """The result, and the rows from each rank."""
        rank, prefix = self.comm.rank, "recv_" * (self.kind == "alltoall")
        blocks = [self.block(source, rank) for source in range(self.comm.size)]
        if "scatter" in self.kind:
            return blocks[self.root] if self.kind == "scatter" else fold(self.op, blocks), None
        if self.kind == "gather" and rank != self.root:
            return None, None
        result, displs = self.spread(blocks, self.join, True)
        counts = [block.shape[self.join] for block in blocks]
        if self.uneven and self.sized:
            keywords[f"{prefix}counts"] = np.array(counts)
        if displs:
            keywords[f"{prefix}displs"] = displs
        return result, counts

    def run(self):
        keywords = self.keywords()
        x, (expected, counts) = self.input(keywords), self.expected(keywords)
        has_gaps = "recv_displs" in keywords or ("gather" in self.kind and "displs" in keywords)
        needs_out = has_gaps or (self.mode == "nonblocking" and x is None)
        memory = None
        if expected is not None and (needs_out or self.own.random() < 0.5):
            memory = self.memory(expected.shape)
            keywords["out"], model = memory.view(memory.whole), memory.whole.copy()
            memory.view(model)[...] = expected
        if self.uneven and "scatter" not in self.kind and self.own.random() < 0.5:
            keywords["return_counts"] = True
        modes = self.comm if self.mode == "blocking" else getattr(self.comm, self.mode)
        for _ in range(2):  # the second time from the cache
            if memory:
                keywords["out"][...] = np.zeros((), self.dtype)
            result = getattr(modes, self.kind + "v" * self.uneven)(x, **keywords)
            if self.mode != "blocking":
                result = (result.start() if self.mode == "persistent" else result).wait()
            if "return_counts" in keywords:
                result, told = result
                assert (told if told is None else told.tolist()) == counts, self.label
            if memory:
                assert result is keywords["out"], self.label
                assert np.array_equal(memory.whole, model), self.label
            elif expected is None:
                assert result is None, self.label
            else:
                assert (result.dtype, result.flags.carray) == (self.dtype, True), self.label
                assert np.array_equal(result, expected), self.label


def trials(comm, seed, count):
    common, own = Random(seed), Random(f"{seed} {comm.rank}")
    for _ in range(count):
        Trial(comm, common, own).run()
