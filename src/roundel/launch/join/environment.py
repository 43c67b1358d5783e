"""Read from the environment which other launcher started this process, and as which rank."""

from __future__ import annotations

import math
import os
from typing import NamedTuple

from ...errors import RoundelError
from ...host import processes

# Lists the ranks that an ancestor holds. A rank's children inherit the launcher's variables, and
# these can't be removed, since MPI and PyTorch may still need them.
_TAKEN = "ROUNDEL_TAKEN"
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm's numbers for a batch script or an interactive shell
_OPEN_MPI_PROGRAMS = ("prterun", "prted", "orterun", "orted", "mpiexec", "mpirun")
_HYDRA_PROGRAMS = ("hydra_pmi_proxy", "pmi_proxy")
_TORCH_PROGRAMS = ("pt_elastic", "torchrun")

# The rank and size variables of launchers whose ranks only MPI can introduce.
_OTHER_LAUNCHERS = {
    "PMI_RANK": "PMI_SIZE",
    "PMI_ID": "PMI_SIZE",
    "PMIX_RANK": "",
    "PALS_RANKID": "",
    "MV2_COMM_WORLD_RANK": "MV2_COMM_WORLD_SIZE",
}

_TORCH = ("RANK", "WORLD_SIZE", "MASTER_PORT")
_OPEN_MPI = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
_SRUN = ("SLURM_PROCID", "SLURM_STEP_ID", "SLURM_STEP_NUM_TASKS")

# Variables that show one process of several if they reach a value, and what a join needs too.
_SIGNS: dict[str, tuple[int, tuple[str, ...]]] = {
    "WORLD_SIZE": (2, _TORCH),
    "LOCAL_WORLD_SIZE": (2, _TORCH),
    "RANK": (1, _TORCH),
    "LOCAL_RANK": (1, _TORCH),
    "OMPI_COMM_WORLD_SIZE": (2, _OPEN_MPI),
    "OMPI_COMM_WORLD_RANK": (1, _OPEN_MPI),
    "PMI_SIZE": (2, ("PMI_RANK",)),
    "MPI_LOCALNRANKS": (2, ("PMI_RANK",)),
    "SLURM_STEP_NUM_TASKS": (2, _SRUN),
    "SLURM_PROCID": (1, _SRUN),
    "FLUX_JOB_SIZE": (2, ()),
    "HOROVOD_SIZE": (2, ()),
    "JSM_NAMESPACE_SIZE": (2, ()),
    "MPIRUN_NPROCS": (2, ()),
    "ALPS_APP_PE": (1, ()),
}
_PLACES = "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_NUM_NODES", "TORCHELASTIC_RUN_ID"
LAUNCHER_VARIABLES = frozenset({*_SIGNS, *_OTHER_LAUNCHERS, *_TORCH, *_SRUN, *_PLACES})


class Start(NamedTuple):
    """How a launcher started this process."""

    launcher: str
    rank_variable: str
    size: int | None
    job: str | None = None  # the same on all ranks, and in no other job that is running here
    spread: bool = False  # over several machines
    parent: processes.Process | None = None  # the launcher's process whose children are the ranks
    serves_mpi: bool = True
    variables: tuple[str, ...] = ()  # those that it sets anew for each job, beside the rank's

    @property
    def rank(self) -> int:
        return _number(self.rank_variable)

    @property
    def is_imitation(self) -> bool:
        """Images, job scripts and programs all set PyTorch's variables, with no launcher."""
        return self.rank_variable == "RANK" and not _has("TORCHELASTIC_RUN_ID")

    @property
    def obstacle(self) -> str | None:
        """Why the ranks can't find each other without MPI."""
        if self.spread:
            return f"{self.launcher} started the ranks on several machines"
        if self.job is None or self.size is None:
            return f"{self.rank_variable} shows a launcher that doesn't say where its ranks are"
        return None


def detect() -> Start | None:
    """The nearest launcher that started this very process as a rank."""
    starts = [start for start in _visible() if not _is_taken(start)]
    starts = [s for s in starts if not _is_of_parent(s.rank_variable, *s.variables)]
    if len(starts) < 2:
        return starts[0] if starts else None
    distances = {start: _distance(start) for start in starts}
    nearest = [start for start in starts if distances[start] == min(distances.values())]
    # A launcher also sets the variables of the interfaces that it serves, such as PMIX_RANK.
    first, *others = [start for start in nearest if start.variables] or nearest[:1]
    if rival := next((other for other in others if other.size != first.size), None):
        raise RoundelError(
            f"can't tell which launcher started this process: {first.rank_variable} shows a job of "
            f"{first.size} ranks, and {rival.rank_variable} one of {rival.size}.\n"
            "Unset the variable that is left over from an outer job."
        )
    return first


def doubt_about_being_alone(start: Start | None) -> str | None:
    """Why a process that has no ranks to join may be one of several all the same."""
    if start and not start.is_imitation:
        return None
    taken = os.environ.get(_TAKEN, "").split()
    for name in _signs():
        if _claim(name) not in taken and not _is_of_parent(name):
            missing = [each for each in _SIGNS[name][1] if not _has(each)]
            lack = f"{' and '.join(missing)} not set" if missing else "no launcher that it knows"
            return f"{name} is {os.environ[name]}, but Roundel finds {lack}"
    parent = processes.process(os.getppid())
    if parent and parent.name in (*_OPEN_MPI_PROGRAMS, *_HYDRA_PROGRAMS, *_TORCH_PROGRAMS):
        return f"{parent.name} started it, but its variables have not reached it"
    return None


def hide_from_children() -> None:
    """Keep this process's children from taking its rank in a job."""
    claims = [_claim(start.rank_variable, start.job) for start in _visible()]
    claims = [*os.environ.get(_TAKEN, "").split(), *claims, *map(_claim, _signs())]
    if claims:
        os.environ[_TAKEN] = " ".join(dict.fromkeys(claims))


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
    """The launchers whose variables are set."""
    starts = [start for start in (_open_mpi(), _hydra(), _srun()) if start]
    starts += [
        Start("the launcher", name, _optional(size))
        for name, size in _OTHER_LAUNCHERS.items()
        if _has(name) and all(start.rank_variable != name for start in starts)
    ]
    torch = _torchrun()
    # Programs often copy their launcher's variables into PyTorch's, and images set them for a
    # job of one. The launcher knows more.
    if not torch or (torch.is_imitation and any(torch.size in (1, s.size) for s in starts)):
        return starts
    return [torch, *starts]


def _distance(start: Start) -> tuple[int, float]:
    """The processes, from this one up, that began with these variables; and those to its own."""
    values = {name: os.environ.get(name) for name in (start.rank_variable, *start.variables)}
    line = [os.getpid(), *(each.pid for each in processes.ancestors())]
    to_launcher = line.index(start.parent.pid) if start.parent and start.parent.pid in line else 0
    heirs = 0
    for pid in line[: to_launcher or None]:
        initial = processes.initial_variables(pid)
        if any(initial.get(name) != value for name, value in values.items()):
            break
        heirs += 1
    return heirs, to_launcher or math.inf


def _torchrun() -> Start | None:
    """Also covers the launchers that imitate its variables."""
    if not _has(*_TORCH):
        return None
    size = _number("WORLD_SIZE")
    names = "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"
    spread = _optional("LOCAL_WORLD_SIZE") not in (None, size)
    parent = processes.ancestor(_TORCH_PROGRAMS) if _has("TORCHELASTIC_RUN_ID") else None
    variables = (*_TORCH, "TORCHELASTIC_RUN_ID")
    return Start("torchrun", "RANK", size, _values(*names), spread, parent, False, variables)


def _open_mpi() -> Start | None:
    if not _has(*_OPEN_MPI):
        return None
    size = _number("OMPI_COMM_WORLD_SIZE")
    job = _values("PMIX_NAMESPACE", "PMIX_SERVER_URI2", "OMPI_MCA_ess_base_jobid") or None
    spread = _optional("OMPI_COMM_WORLD_LOCAL_SIZE") != size
    parent = processes.ancestor(_OPEN_MPI_PROGRAMS)
    return Start("mpiexec", "OMPI_COMM_WORLD_RANK", size, job, spread, parent, True, _OPEN_MPI)


def _hydra() -> Start | None:
    """MPICH and Intel MPI. Their variables name no job, so the ranks' common parent does."""
    if not _has(*(variables := ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"))):
        return None
    size = _number("PMI_SIZE")
    parent = processes.ancestor(_HYDRA_PROGRAMS)
    job = f"{parent.pid}/{parent.started}" if parent else None
    spread = _number("MPI_LOCALNRANKS") != size
    return Start("mpiexec", "PMI_RANK", size, job, spread, parent, True, variables)


def _srun() -> Start | None:
    """A batch script has SLURM_PROCID and SLURM_NTASKS too, but it is no step of tasks."""
    if not _has(*_SRUN) or not 0 <= _number("SLURM_STEP_ID") < _FIRST_SPECIAL_STEP:
        return None
    size, job = _number("SLURM_STEP_NUM_TASKS"), _values("SLURM_JOB_ID", "SLURM_STEP_ID")
    spread = _optional("SLURM_STEP_NUM_NODES") != 1
    parent = processes.ancestor(("slurmstepd",))
    return Start("srun", "SLURM_PROCID", size, job, spread, parent, True, _SRUN)


def _signs() -> list[str]:
    values = {name: os.environ.get(name, "") for name in _SIGNS}
    return [n for n, text in values.items() if text.isdecimal() and int(text) >= _SIGNS[n][0]]


def _claim(variable: str, job: str | None = None) -> str:
    return "".join(f"{variable}={os.environ[variable]}@{job or ''}".split())


def _is_taken(start: Start) -> bool:
    claim, taken = _claim(start.rank_variable, start.job), os.environ.get(_TAKEN, "").split()
    if start.job is None:  # as in a rank's orphan, which has lost sight of the launcher
        return any(other.startswith(claim) for other in taken)
    return claim in taken


def _is_of_parent(*variables: str) -> bool:
    """Whether this process is a fork of the one that these variables were meant for."""
    # A launcher may itself fork its ranks, but then it sets their variables after the fork.
    if not processes.is_fork(os.getpid()):
        return False
    initial = processes.initial_variables(os.getpid())
    return all(initial.get(name) == os.environ.get(name) for name in variables)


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
