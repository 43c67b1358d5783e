"""Gives way to the stand-in, in a process that has a rank's search path but not its finder."""

import sys
from importlib import import_module

from roundel.compat.mpi4py import shim

if __name__ == "mpi4py":
    del sys.modules[__name__]
    shim.install()
    import_module(__name__)
