"""What ranks import for tests/comm/test_agreement.py."""

import collections
import functools
import itertools
import os

import numpy as np


class Lazy:
    """It has made its function only on the ranks that have applied it."""

    def __init__(self, rank):
        self.rank, self.calls, self.seen, self.kernel = rank, 100 * rank, [], None

    def prepare(self):
        self.kernel = np.add

    @functools.cached_property
    def other(self):
        return np.positive

    def __call__(self, a, b):
        self.prepare()
        self.calls += 1
        self.seen.append(self.rank)
        return self.other(self.kernel(a, b)) + 0 * self.calls


class Stamp(collections.UserList):
    """A sum tells which process made it."""

    def __add__(self, other):
        return Stamp([os.getpid()])


def calls_whose_bits_differ(comm, algorithm=None, lengths=(1, 37, 5003)):
    """Each rank has another layout."""
    rng, differ = np.random.default_rng(comm.rank), set()
    ufuncs = np.add, np.multiply, np.minimum, np.maximum, np.fmin, np.fmax, np.hypot, np.logaddexp
    for code, ufunc, length in itertools.product("efdFD", ufuncs, lengths):
        if f"{code}{code}->{code}" not in ufunc.types:
            continue
        plain = rng.normal(size=(length, 2)).view("D")[:, 0]
        for kind, x in {
            "numbers": plain if code in "FD" else plain.real,
            "zeros": np.copysign(0, plain.real),
            "NaNs": np.copysign(np.nan, plain.real),
        }.items():
            for layout in range(3):
                x, room = x.astype(code), np.empty(2 * length + 1, code)
                out = [x.copy(), room[1 : length + 1], room[1::2]][(layout + comm.rank) % 3]
                source = out if (layout + comm.rank) % 3 == 0 else x
                comm.allreduce(source, out, op=ufunc, algorithm=algorithm)
                if len(set(comm.objects.allgather(out.tobytes()))) > 1:
                    differ.add((np.dtype(code).kind, ufunc.__name__, kind))
    return differ
