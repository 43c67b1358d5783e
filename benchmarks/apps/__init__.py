"""Whole programs, each written for Roundel's own interface and for mpi4py.

Each module has:

    title(size)                     the program and its problem, in words
    problem(rank, ranks, size)      a rank's input, and a function that checks its result
    on_roundel(comm, data)          the program
    ON_MPI4PY                       the same as functions of (MPI, data). The fastest counts against
                                    Roundel's own interface, and the first runs on `roundel.MPI`.
    SIZES                           the sizes that are timed
"""

from . import conjugate_gradient, fft2d, fft3d, sample_sort, stencil, task_farm

APPS = {
    "2-D FFT": fft2d,
    "3-D FFT": fft3d,
    "stencil": stencil,
    "conjugate gradient": conjugate_gradient,
    "sample sort": sample_sort,
    "task farm": task_farm,
}
