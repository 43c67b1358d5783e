"""Serve the real mpi4py's blocking collectives, with the stand-in's code. See `roundel.accel`."""
