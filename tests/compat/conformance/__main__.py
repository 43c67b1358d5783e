"""Plain mpi4py programs. Each rank writes what they found to FOLDER/RANK.json.

Usage: conformance FOLDER. A program is a generator of (label, value) over a communicator.
"""

import inspect
import json
import sys
from pathlib import Path

import collective_programs
import communicator_programs
import datatype_programs
import message_programs
import numpy as np
from mpi4py import MPI

MODULES = [collective_programs, communicator_programs, datatype_programs, message_programs]

found = {}
for module in MODULES:
    for name, program in inspect.getmembers(module, inspect.isgeneratorfunction):
        if name.startswith("check_"):
            comm = MPI.COMM_WORLD.Dup()
            # Encoded at once, because the programs reuse their arrays.
            found[name] = [json.dumps(item, default=np.ndarray.tolist) for item in program(comm)]
            comm.Free()
report = {"vendor": MPI.get_vendor()[0], "programs": found}
Path(sys.argv[1], f"{MPI.COMM_WORLD.rank}.json").write_text(json.dumps(report))
