"""`mpi4py.MPI` is `roundel.MPI` itself."""

import sys

from roundel import MPI

sys.modules[__name__] = MPI
