"""What is behind `mpi4py.futures`: executors, and the workers that they lend tasks to."""
