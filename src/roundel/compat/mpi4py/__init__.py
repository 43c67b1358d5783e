"""The mpi4py stand-in, by subject. `roundel.MPI` gathers its public names."""
