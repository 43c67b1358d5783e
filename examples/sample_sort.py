"""Sort records that are spread over the ranks, so that rank 0 ends with the smallest keys.

    roundel run -n 4 examples/sample_sort.py

The ranks agree on boundaries from a sample of the keys. One shuffle then sends each key, with its
value, to the rank whose range holds it.
"""

import time

import numpy as np

import roundel

KEYS_PER_RANK = 500_000
SAMPLES_PER_RANK = 256


def sample_sort(comm, keys, values):
    places = np.linspace(0, len(keys) - 1, SAMPLES_PER_RANK, dtype=int)
    samples = np.sort(comm.allgather(keys[places]))
    boundaries = samples[SAMPLES_PER_RANK::SAMPLES_PER_RANK]
    keys, values = comm.shuffle(np.searchsorted(boundaries, keys), keys, values)
    order = np.argsort(keys)
    return keys[order], values[order]


def main(comm):
    keys = np.random.default_rng(comm.rank).lognormal(size=KEYS_PER_RANK)
    numbers = np.arange(KEYS_PER_RANK) + comm.rank * KEYS_PER_RANK

    start = time.perf_counter()
    mine, origins = sample_sort(comm, keys, numbers)
    seconds = time.perf_counter() - start

    before, order = comm.gather(keys), comm.gatherv(origins)
    after, shares = comm.gatherv(mine, return_counts=True)
    if comm.rank == 0:
        np.testing.assert_array_equal(after, np.sort(before))
        np.testing.assert_array_equal(after, before[order])
        print(
            f"Sorted {len(after):,} keys on {comm.size} ranks in {seconds * 1e3:.0f} ms: as NumPy"
        )
        print(f"Each rank ended with {shares.min():,} to {shares.max():,} of them")


if __name__ == "__main__":
    main(roundel.world())
