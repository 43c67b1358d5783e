"""The FFT and the sort of examples/, line for line, on mpi4py."""

from __future__ import annotations

from typing import Any

import numpy as np

from roundel.measure.arrays import Array

SAMPLES_PER_RANK = 64


def transpose(comm: Any, rows: Array) -> Array:
    height = len(rows)
    tiles = np.ascontiguousarray(rows.reshape(height, comm.size, height).swapaxes(0, 1))
    received = np.empty_like(tiles)
    comm.Alltoall(tiles, received)
    return received.transpose(2, 0, 1).reshape(rows.shape)


def fft2(comm: Any, rows: Array) -> Array:
    columns = transpose(comm, np.fft.fft(rows))
    return transpose(comm, np.fft.fft(columns))


def sample_sort(comm: Any, keys: Array) -> Array:
    keys = np.sort(keys)
    places = np.linspace(0, len(keys) - 1, SAMPLES_PER_RANK, dtype=int)
    samples = np.empty(comm.size * SAMPLES_PER_RANK, keys.dtype)
    comm.Allgather(keys[places], samples)
    samples.sort()
    boundaries = samples[SAMPLES_PER_RANK::SAMPLES_PER_RANK]
    counts = np.diff(np.searchsorted(keys, boundaries), prepend=0, append=len(keys))
    recv_counts = np.empty_like(counts)
    comm.Alltoall(counts, recv_counts)
    mine = np.empty(recv_counts.sum(), keys.dtype)
    comm.Alltoallv([keys, counts], [mine, recv_counts])
    mine.sort()
    return mine
