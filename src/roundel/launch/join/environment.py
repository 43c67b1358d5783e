"""Read from the environment which other launcher started this process, and as which rank."""

from __future__ import annotations

import os
from typing import NamedTuple

from ...host import processes

# Lists the ranks that an ancestor holds. A rank's children inherit the launcher's variables, and
# these can't be removed, since MPI and PyTorch may still need them.
_TAKEN = "ROUNDEL_TAKEN"
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm's numbers for a batch script or an interactive shell
_OTHER_RANK_VARIABLES = ("PMI_RANK", "PMI_ID", "PMIX_RANK", "PALS_RANKID", "MV2_COMM_WORLD_RANK")


class Start(NamedTuple):
    """How a launcher started this process."""

    launcher: str
    rank_variable: str
    size: int | None
    job: str | None = None  # the same on all ranks, and in no other job that is running here
    spread: bool = False  # over several machines
    parent: processes.Process | None = None  # the launcher's process whose children are the ranks
    serves_mpi: bool = True

    @property
    def rank(self) -> int:
        return _number(self.rank_variable)

    @property
    def obstacle(self) -> str | None:
        """Why the ranks can't find each other without MPI."""
        if self.spread:
            return f"{self.launcher} started the ranks on several machines"
        if self.job is None or self.size is None:
            return f"{self.rank_variable} shows a launcher that doesn't say where its ranks are"
        return None


def detect() -> Start | None:
    """The innermost launcher that started this very process as a rank."""
    for start in _visible():
        if not _is_taken(start) and not _is_fork_of_rank(start):
            return start
    return None


def hide_from_children() -> None:
    """Keep this process's children from taking its rank in a job."""
    claims = dict.fromkeys([*os.environ.get(_TAKEN, "").split(), *map(_claim, _visible())])
    if claims:
        os.environ[_TAKEN] = " ".join(claims)


def wants_mpi() -> bool:
    route = os.environ.get("ROUNDEL_ROUTE", "")
    if route not in ("", "auto", "mpi"):
        raise ValueError(f"ROUNDEL_ROUTE must be 'auto' or 'mpi', not {route!r}")
    is_ranks_child = _TAKEN in os.environ or processes.is_fork(os.getpid())
    return route == "mpi" and not (is_ranks_child and detect() is None)


def time_limit() -> float | None:
    """The seconds that any one wait may last, where there is no `--timeout` to say so."""
    text = os.environ.get("ROUNDEL_TIMEOUT")
    if not text:
        return None
    try:
        if 0 < float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise ValueError(f"ROUNDEL_TIMEOUT must be a positive number of seconds, not {text!r}")


def _visible() -> list[Start]:
    """The launchers whose variables are set, in the order in which they usually nest."""
    starts = [start for start in (_open_mpi(), _hydra(), _srun()) if start]
    if not starts:
        names = [name for name in _OTHER_RANK_VARIABLES if name in os.environ]
        starts = [Start("the launcher", name, _optional("PMI_SIZE")) for name in names[:1]]
    if torch := _torchrun():
        # Programs often copy their launcher's variables into PyTorch's. The launcher knows more.
        is_copy = not _has("TORCHELASTIC_RUN_ID") and any(s.size == torch.size for s in starts)
        return starts if is_copy else [torch, *starts]
    return starts


def _torchrun() -> Start | None:
    """Also covers the launchers that imitate its variables."""
    if not _has("RANK", "WORLD_SIZE", "MASTER_PORT"):
        return None
    size = _number("WORLD_SIZE")
    job = _values("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT")
    spread = _optional("LOCAL_WORLD_SIZE") not in (None, size)
    parent = processes.ancestor(("pt_elastic", "torchrun")) if _has("TORCHELASTIC_RUN_ID") else None
    return Start("torchrun", "RANK", size, job, spread, parent, serves_mpi=False)


def _open_mpi() -> Start | None:
    if not _has("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"):
        return None
    size = _number("OMPI_COMM_WORLD_SIZE")
    job = _values("PMIX_NAMESPACE", "PMIX_SERVER_URI2", "OMPI_MCA_ess_base_jobid") or None
    spread = _optional("OMPI_COMM_WORLD_LOCAL_SIZE") != size
    parent = processes.ancestor(("prterun", "prted", "orterun", "orted", "mpiexec", "mpirun"))
    return Start("mpiexec", "OMPI_COMM_WORLD_RANK", size, job, spread, parent)


def _hydra() -> Start | None:
    """MPICH and Intel MPI. Their variables name no job, so the ranks' common parent does."""
    if not _has("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"):
        return None
    size = _number("PMI_SIZE")
    parent = processes.ancestor(("hydra_pmi_proxy", "pmi_proxy"))
    job = f"{parent.pid}/{parent.started}" if parent else None
    return Start("mpiexec", "PMI_RANK", size, job, _number("MPI_LOCALNRANKS") != size, parent)


def _srun() -> Start | None:
    """A batch script has SLURM_PROCID and SLURM_NTASKS too, but it is no step of tasks."""
    if not _has("SLURM_PROCID", "SLURM_STEP_ID", "SLURM_STEP_NUM_TASKS"):
        return None
    if not 0 <= _number("SLURM_STEP_ID") < _FIRST_SPECIAL_STEP:
        return None
    job = _values("SLURM_JOB_ID", "SLURM_STEP_ID")
    spread = _optional("SLURM_STEP_NUM_NODES") != 1
    parent = processes.ancestor(("slurmstepd",))
    return Start("srun", "SLURM_PROCID", _number("SLURM_STEP_NUM_TASKS"), job, spread, parent)


def _claim(start: Start) -> str:
    claim = f"{start.rank_variable}={os.environ[start.rank_variable]}@{start.job or ''}"
    return "".join(claim.split())


def _is_taken(start: Start) -> bool:
    claim, taken = _claim(start), os.environ.get(_TAKEN, "").split()
    if start.job is None:  # as in a rank's orphan, which has lost sight of the launcher
        return any(other.startswith(claim) for other in taken)
    return claim in taken


def _is_fork_of_rank(start: Start) -> bool:
    # A launcher may itself fork its ranks, but then it sets their variables after the fork.
    pid = os.getpid()
    return (
        processes.is_fork(pid) and processes.initial_variable(pid, start.rank_variable) is not None
    )


def _has(*names: str) -> bool:
    return all(os.environ.get(name) for name in names)


def _values(*names: str) -> str:
    return "/".join(os.environ[name] for name in names if name in os.environ)


def _optional(name: str) -> int | None:
    return _number(name) if _has(name) else None


def _number(name: str) -> int:
    try:
        return int(os.environ[name])
    except ValueError:
        raise ValueError(f"{name} must be a whole number, not {os.environ[name]!r}") from None
