"""Inputs for any collective, and the results that plain NumPy expects of them.

    trial = Trial(comm, "allgatherv", rows=5, in_place=True)
    trial.run("persistent", algorithm="ring")

Data differs by rank, block, position and round, and guard values surround every array.
"""

from functools import lru_cache, reduce

import numpy as np

import roundel

MODES = "blocking", "nonblocking", "persistent"
REDUCING = "reduce_scatter", "reduce_scatterv", "allreduce", "reduce", "scan", "exscan"
ROOTED = "reduce", "gather", "gatherv", "scatter", "scatterv", "bcast"
GUARD, GUARD_ROWS = 0xA5A5A5A4, 3


def compose(first, second):
    """(a, b)(c, d) = (ac, bc + d), which is associative and does not commute."""
    result = first * second[..., :1]
    result[..., 1] += second[..., 1]
    return result


@lru_cache(maxsize=8)
def _positions(rows):
    return np.arange(2 * rows, dtype=np.uint32).reshape(rows, 2) * np.uint32(2654435762)


def block(rows, *key):
    """Rows of two odd numbers, which no product turns to 0, and which depend on `key`."""
    return _positions(rows) + np.uint32(hash(key) % 2**32 | 1)


def guarded(rows):
    """An array of guard values, and a view of its middle `rows` rows."""
    whole = np.full((rows + 2 * GUARD_ROWS, 2), GUARD, np.uint32)
    return whole, whole[GUARD_ROWS:-GUARD_ROWS]


def joined(blocks):
    return np.concatenate([np.empty((0, 2), np.uint32), *blocks])


class Trial:
    """One rank's arrays for a collective. `rows` is a block's length, around which v forms vary.

    On an inter-communicator, `side` says which group this rank is in, as 0 or 1, and
    `root_side` which group holds the root.
    """

    def __init__(
        self, comm, collective, rows, *, op=np.add, root=0, in_place=False, side=None, root_side=0
    ):
        self.comm, self.collective, self.rows, self.op = comm, collective, rows, op
        self.kind = collective.removesuffix("v")
        self.inter, self.in_place = side is not None, in_place
        self.me = (side or 0, comm.rank)
        far = (1 - side, comm.remote_size) if self.inter else (0, comm.size)
        self.partners = [(far[0], rank) for rank in range(far[1])]
        self.root = (root_side if self.inter else 0, root)
        self._share = slice(None)
        if self.inter and collective == "reduce_scatterv":
            # As in MPI, each group cuts the other's reduction by counts of its own.
            edges = [rows * rank**2 // comm.size**2 for rank in range(comm.size + 1)]
            self.kind, self._share = "allreduce", slice(*edges[comm.rank : comm.rank + 2])
            self._own_counts = np.diff(edges).tolist()
        self.sources, self.targets = self._sources(), self._targets()
        self.counts = [self._length(self.me, target) for target in self.targets]
        self.recv_counts = [self._length(source, self.me) for source in self.sources]
        self._allocate()

    def run(self, mode="blocking", rounds=1, **options):
        """Call the collective with new data in each round, and check all that it touched."""
        modes = self.comm if mode == "blocking" else getattr(self.comm, mode)
        args, keywords = self.arguments()
        call = getattr(modes, self.collective)
        request = call(*args, **keywords, **options) if mode == "persistent" else None
        for turn in range(rounds):
            self.fill(turn)
            if request is not None:
                request.start()
                result = request.wait()
            else:
                result = call(*args, **keywords, **options)
                result = result if mode == "blocking" else result.wait()
            self.check(result, turn, f"{mode}, {options}")
        if request is not None:
            request.close()

    def arguments(self):
        """The positional and the keyword arguments of the call."""
        keywords = {"op": self.op} if self.collective in REDUCING else {}
        if self.collective in ROOTED:
            keywords["root"] = self.root[1]
            if self.inter and self.me[0] == self.root[0]:
                keywords["root"] = roundel.ROOT if self.me == self.root else None
        if self.collective in ("alltoallv", "reduce_scatterv", "scatterv"):
            counts = self._own_counts if self.kind == "allreduce" else self.counts
            keywords["counts"] = counts if self.targets else None
        if self.collective in ("alltoallv", "allgatherv", "gatherv") and self.sources:
            keywords["recv_counts" if self.kind == "alltoall" else "counts"] = self.recv_counts
        if self.collective == "barrier":
            return (), {}
        if self.collective == "bcast":
            return (self.x if self.targets else self.out,), keywords
        return (self.x,), {"out": self.out, **keywords}

    def fill(self, turn):
        """Write this round's input, and wipe the output."""
        if self.out is not None:
            self.out[:] = GUARD
        if self.x is not None:
            self.x[:] = self._input(turn)

    def check(self, result, turn, context=""):
        """Compare the result, the input and the guards with what they must be."""
        where = (
            f"{self.collective} of {self.rows} rows on rank {self.me}, root {self.root}, "
            f"in_place={self.in_place}, op={self.op.__name__}, round {turn}, {context}"
        )
        if self.out is not None:
            assert result is self.out, f"`out` was not returned: {where}"
            assert np.array_equal(self.out, self.expected(turn)), f"wrong result: {where}"
        if self.x is not None:
            same = self.x == self._input(turn)
            same[self._overwritten] = True
            assert same.all(), f"the input changed: {where}"
        for whole in self._wholes:
            edges = whole[:GUARD_ROWS], whole[-GUARD_ROWS:]
            assert (np.array(edges) == GUARD).all(), f"a guard changed: {where}"

    def expected(self, turn):
        """This rank's result."""
        blocks = (self._block(source, self.me, turn) for source in self.sources)
        if self.collective in REDUCING:
            return reduce(self.op, blocks)[self._share]
        return joined(blocks)

    def _sources(self):
        """The ranks whose blocks make up this rank's result, in order."""
        if self.kind in ("scan", "exscan"):
            return self.partners[: self.comm.rank + (self.kind == "scan")]
        if self.kind in ("gather", "reduce"):
            return self.partners if self.me == self.root else []
        if self.kind == "scatter" or (self.kind == "bcast" and self.me != self.root):
            return [self.root] if self.root in self.partners else []
        return [] if self.kind in ("bcast", "barrier") else self.partners

    def _targets(self):
        """The rank that each block of the input is for, or None for one that is for all."""
        if self.kind in ("alltoall", "reduce_scatter"):
            return self.partners
        if self.kind in ("scatter", "bcast"):
            spread = self.partners if self.kind == "scatter" else [None]
            return spread if self.me == self.root else []
        if self.kind in ("gather", "reduce"):
            return [None] if self.root in self.partners else []
        return [] if self.kind == "barrier" else [None]

    def _length(self, source, target):
        if self.kind in (self.collective, "allreduce"):  # two groups may each have their own length
            return self.rows + (source[0] if self.kind in ("alltoall", "allgather") else 0)
        if self.kind == "alltoall":
            key = sum(target) + sum(source) * (1 if self.in_place else 2)
        else:
            key = sum(source if self.kind.endswith("gather") else target)
        return [self.rows, 0, self.rows + self.rows // 2 + bool(self.rows)][key % 3]

    def _block(self, source, target, turn):
        split = self.kind in ("alltoall", "reduce_scatter", "scatter")
        return block(self._length(source, target), *source, *(target if split else ()), turn)

    def _input(self, turn):
        return joined(self._block(self.me, target, turn) for target in self.targets)

    def _allocate(self):
        reduces = self.collective in REDUCING
        rows_in, rows_out = sum(self.counts), sum(self.recv_counts[: 1 if reduces else None])
        rows_out = len(range(rows_out)[self._share])
        self.x = self.out = None
        self._overwritten = slice(0)
        if not (self.in_place and self.targets and self.sources):
            (first, x), (second, out) = guarded(rows_in), guarded(rows_out)
            self._wholes = [first, second]
            self.x, self.out = x if self.targets else None, out if self.sources else None
            return
        whole, both = guarded(max(rows_in, rows_out))
        self._wholes, self.x, self.out, self._overwritten = [whole], both, both, slice(None)
        if self.kind.endswith("gather"):
            start = sum(self.recv_counts[: self.comm.rank])
            self.x = both[start : start + rows_in]
        elif self.kind.endswith("scatter"):
            # Even ranks take the result at the front, and odd ranks over their own block.
            own = self.comm.rank % 2 or self.kind != self.collective
            start = sum(self.counts[: self.comm.rank]) if own else 0
            self._overwritten = slice(start, start + rows_out)
            self.out = both[self._overwritten]
