"""The sort of examples/sample_sort.py, and the same on mpi4py."""

import numpy as np

from .example import names_of

SIZES = (4_000, 1_000_000)
_EXAMPLE = names_of("sample_sort.py")
SAMPLES_PER_RANK = _EXAMPLE["SAMPLES_PER_RANK"]


def title(keys):
    return f"sample sort of {keys:,} keys with values"


def problem(rank, ranks, count):
    keys = np.random.default_rng(0).lognormal(size=count)
    shares, numbers = np.split(keys, ranks), np.split(np.arange(count), ranks)
    samples = np.sort([share[_places(share)] for share in shares], axis=None)
    order = np.argsort(keys)
    cuts = np.searchsorted(keys[order], samples[SAMPLES_PER_RANK::SAMPLES_PER_RANK], "right")
    right = np.split(order, cuts)[rank]

    def check(result):
        np.testing.assert_array_equal(result[0], keys[right])
        np.testing.assert_array_equal(result[1], right)

    return (shares[rank], numbers[rank]), check


def _places(keys):
    return np.linspace(0, len(keys) - 1, SAMPLES_PER_RANK, dtype=int)


def on_roundel(comm, records):
    return _EXAMPLE["sample_sort"](comm, *records)


def on_mpi4py(MPI, records):
    comm, keys = MPI.COMM_WORLD, records[0]
    samples = np.empty(comm.size * SAMPLES_PER_RANK, keys.dtype)
    comm.Allgather(keys[_places(keys)], samples)
    samples.sort()
    dest = np.searchsorted(samples[SAMPLES_PER_RANK::SAMPLES_PER_RANK], keys)
    order = np.argsort(dest.astype(np.uint16), kind="stable")  # by counting, as they are short
    counts = np.bincount(dest, minlength=comm.size)
    recv_counts = np.empty_like(counts)
    comm.Alltoall(counts, recv_counts)
    keys, values = results = [np.empty(recv_counts.sum(), column.dtype) for column in records]
    for column, result in zip(records, results, strict=True):
        comm.Alltoallv([column[order], counts], [result, recv_counts])
    order = np.argsort(keys)
    return keys[order], values[order]


ON_MPI4PY = [on_mpi4py]
