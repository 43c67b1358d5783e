"""Run the tests of the MPI route under Open MPI, MPICH and Intel MPI.

    python scripts/check_mpis.py [--mpis mpich] [-- PYTEST OPTIONS]

Each MPI gets a virtual environment. In it run tests/mpi, and then the collectives' own tests with
every byte sent over MPI.
"""

from __future__ import annotations

import argparse
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "benchmarks"))
import mpi_envs

TEST_PACKAGES = ("pytest", "pytest-timeout", "hypothesis", "ml_dtypes")
COLLECTIVE_TESTS = ("tests/algorithms/test_on_ranks.py", "tests/comm")


def check(mpi: mpi_envs.Mpi, options: Sequence[str]) -> bool:
    variables = mpi.variables() | {"PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
    mpiexec = shlex.quote(str(mpi.folder / "bin" / "mpiexec"))
    over_mpi = f"--launcher=env ROUNDEL_ROUTE=mpi {mpiexec} -n {{n}}"
    statuses = [
        subprocess.run(
            [mpi.python, "-m", "pytest", "-q", *tests, *options],
            cwd=mpi_envs.CHECKOUT,
            env=variables,
        ).returncode
        for tests in (["tests/mpi"], [over_mpi, "-m", "not slow", *COLLECTIVE_TESTS])
    ]
    return not any(statuses)


def main() -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    mpi_envs.add_options(parser)
    parser.add_argument("options", nargs="*", help="for pytest")
    args = parser.parse_args()
    passed = {}
    for mpi in mpi_envs.prepare_chosen(args, TEST_PACKAGES):
        print(f"== {mpi.title}", flush=True)
        passed[mpi.title] = check(mpi, args.options)
    for title, well in passed.items():
        print(f"{title}: {'passed' if well else 'FAILED'}")
    return int(not all(passed.values()))


if __name__ == "__main__":
    sys.exit(main())
