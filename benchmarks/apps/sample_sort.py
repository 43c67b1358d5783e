"""The sort of examples/sample_sort.py, and the same line for line on mpi4py."""

import numpy as np

from .example import names_of

SIZES = (4_000, 1_000_000)
_EXAMPLE = names_of("sample_sort.py")
SAMPLES_PER_RANK = _EXAMPLE["SAMPLES_PER_RANK"]


def title(keys):
    return f"sample sort of {keys:,} keys"


def problem(rank, ranks, keys):
    shares = np.split(np.random.default_rng(0).lognormal(size=keys), ranks)
    samples = np.sort([np.sort(share)[_places(share)] for share in shares], axis=None)
    ordered = np.sort(shares, axis=None)
    cuts = np.searchsorted(ordered, samples[SAMPLES_PER_RANK::SAMPLES_PER_RANK])
    right = np.split(ordered, cuts)[rank]
    return shares[rank], lambda result: np.testing.assert_array_equal(result, right)


def _places(keys):
    return np.linspace(0, len(keys) - 1, SAMPLES_PER_RANK, dtype=int)


on_roundel = _EXAMPLE["sample_sort"]


def on_mpi4py(MPI, keys):
    comm = MPI.COMM_WORLD
    keys = np.sort(keys)
    samples = np.empty(comm.size * SAMPLES_PER_RANK, keys.dtype)
    comm.Allgather(keys[_places(keys)], samples)
    samples.sort()
    boundaries = samples[SAMPLES_PER_RANK::SAMPLES_PER_RANK]
    counts = np.diff(np.searchsorted(keys, boundaries), prepend=0, append=len(keys))
    recv_counts = np.empty_like(counts)
    comm.Alltoall(counts, recv_counts)
    mine = np.empty(recv_counts.sum(), keys.dtype)
    comm.Alltoallv([keys, counts], [mine, recv_counts])
    mine.sort()
    return mine


ON_MPI4PY = [on_mpi4py]
