"""The mpi4py stand-in and the PyTorch backend."""
