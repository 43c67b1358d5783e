"""Other people's launchers, for tests of how ranks join."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
TORCHRUN = (sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1", "--standalone")
needs_mpiexec = pytest.mark.skipif(MPIEXEC is None, reason="needs mpiexec")
needs_mpi4py = pytest.mark.skipif(find_spec("mpi4py") is None, reason="needs mpi4py")
needs_torch = pytest.mark.skipif(find_spec("torch") is None, reason="needs PyTorch")
OPEN_MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def srun(jobs, rank, size, **changes):
    """The variables that Slurm documents for a task."""
    return {
        "SLURM_JOB_ID": f"{os.getpid()}{jobs.folder.name}",
        "SLURM_STEP_ID": "0",
        "SLURM_PROCID": str(rank),
        "SLURM_NTASKS": str(size),
        "SLURM_STEP_NUM_TASKS": str(size),
        "SLURM_STEP_NUM_NODES": "1",
        **changes,
    }
