"""Sort keys that are spread over the ranks, so that rank 0 ends with the smallest.

    roundel run -n 4 examples/sample_sort.py

The ranks agree on boundaries from a sample of the keys. One alltoallv then sends each key to the
rank whose range holds it.
"""

import time

import numpy as np

import roundel

KEYS_PER_RANK = 500_000
SAMPLES_PER_RANK = 64


def sample_sort(comm, keys):
    keys = np.sort(keys)
    places = np.linspace(0, len(keys) - 1, SAMPLES_PER_RANK, dtype=int)
    samples = np.sort(comm.allgather(keys[places]))
    boundaries = samples[SAMPLES_PER_RANK::SAMPLES_PER_RANK]
    counts = np.diff(np.searchsorted(keys, boundaries), prepend=0, append=len(keys))
    mine = comm.alltoallv(keys, counts)  # finds out by itself how much each rank will get
    mine.sort()
    return mine


def main(comm):
    keys = np.random.default_rng(comm.rank).lognormal(size=KEYS_PER_RANK)

    start = time.perf_counter()
    mine = sample_sort(comm, keys)
    seconds = time.perf_counter() - start

    before, after, shares = comm.gather(keys), comm.gatherv(mine), comm.gather(len(mine))
    if comm.rank == 0:
        np.testing.assert_array_equal(after, np.sort(before))
        print(
            f"Sorted {len(after):,} keys on {comm.size} ranks in {seconds * 1e3:.0f} ms: as NumPy"
        )
        print(f"Each rank ended with {shares.min():,} to {shares.max():,} of them")


if __name__ == "__main__":
    main(roundel.world())
