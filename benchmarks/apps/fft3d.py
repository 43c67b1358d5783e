"""A complex 3-D FFT and its inverse, of a cube that is cut into slabs.

The cube is cut along axis 0 and its spectrum along axis 1, so each direction has one transpose.
"""

import numpy as np

SIZES = (32, 128)


def title(side):
    return f"3-D FFT of {side}³ and back"


def problem(rank, ranks, side):
    cube = np.random.default_rng(0).random((side, side, 2 * side)).view(complex)
    slab, right = np.split(cube, ranks)[rank], np.split(np.fft.fftn(cube), ranks, axis=1)[rank]

    def check(result):
        np.testing.assert_allclose(result[0], right, atol=1e-8)
        np.testing.assert_allclose(result[1], slab, atol=1e-12)

    return slab, check


def _tiles(slab):
    """A view of a slab, with the tile for each rank along axis 0."""
    height, side, _ = slab.shape
    return slab.reshape(height, -1, height, side).swapaxes(0, 1)


def on_roundel(comm, slab):
    work = np.fft.fft2(slab)
    spectrum = np.fft.fft(comm.alltoall(work, split_axis=1, concat_axis=0), axis=0)
    comm.alltoall(np.fft.ifft(spectrum, axis=0), work, split_axis=0, concat_axis=1)
    return spectrum, np.fft.ifft2(work)


def with_subarrays(MPI, slab):
    comm, (height, side, _) = MPI.COMM_WORLD, slab.shape
    work, turned = np.fft.fft2(slab), np.empty((side, height, side), complex)
    tile, starts = (height, height, side), range(0, side, height)
    subarray = MPI.C_DOUBLE_COMPLEX.Create_subarray
    cuts = [subarray(work.shape, tile, (0, start, 0)).Commit() for start in starts]
    joins = [subarray(turned.shape, tile, (start, 0, 0)).Commit() for start in starts]
    once = [1] * comm.size, [0] * comm.size
    comm.Alltoallw([work, once, cuts], [turned, once, joins])
    spectrum = np.fft.fft(turned, axis=0)
    comm.Alltoallw([np.fft.ifft(spectrum, axis=0), once, joins], [work, once, cuts])
    for datatype in cuts + joins:
        datatype.Free()
    return spectrum, np.fft.ifft2(work)


def with_copies(MPI, slab):
    comm, (height, side, _) = MPI.COMM_WORLD, slab.shape
    work, turned = np.fft.fft2(slab), np.empty((side, height, side), complex)
    tiles = np.ascontiguousarray(_tiles(work))
    comm.Alltoall(tiles, turned)
    spectrum = np.fft.fft(turned, axis=0)
    comm.Alltoall(np.fft.ifft(spectrum, axis=0), tiles)
    _tiles(work)[:] = tiles
    return spectrum, np.fft.ifft2(work)


ON_MPI4PY = [with_subarrays, with_copies]
