"""A 2-D FFT of an image whose rows are spread over the ranks.

    roundel run -n 4 examples/fft2d.py

Each rank transforms its rows. An alltoall turns columns into rows, so that it can transform
those as well, and a second one turns them back.
"""

import time

import numpy as np

import roundel


def fft2(comm, rows):
    columns = comm.alltoall(np.fft.fft(rows).T, concat_axis=1)
    return comm.alltoall(np.fft.fft(columns).T, concat_axis=1)


def main(comm):
    side = comm.size * -(-1024 // comm.size)
    image = np.random.default_rng(0).random((side, side)) if comm.rank == 0 else None
    rows = comm.scatter(image)

    start = time.perf_counter()
    rows = fft2(comm, rows)
    seconds = time.perf_counter() - start

    spectrum = comm.gather(rows)
    if comm.rank == 0:
        np.testing.assert_allclose(spectrum, np.fft.fft2(image), atol=1e-8)
        print(f"FFT of {side} x {side} on {comm.size} ranks in {seconds * 1e3:.0f} ms: as NumPy's")


if __name__ == "__main__":
    main(roundel.world())
