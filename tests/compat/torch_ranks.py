"""Run many checks in one launch, since every rank takes seconds to import PyTorch."""

import os
import traceback
import warnings
from datetime import timedelta
from importlib import import_module

import torch.distributed as dist

import roundel
import roundel.torch

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def names(module):
    return [name.removeprefix("check_") for name in vars(module) if name.startswith("check_")]


def run(module, ranks):
    """For each `check_NAME(rank, size)` of the module, its tracebacks on all ranks."""
    results = roundel.run(_run_all, ranks, args=(module.__name__,), timeout=60)
    return {name: "".join(result[name] for result in results) for name in names(module)}


def _run_all(comm, module_name):
    os.environ.update(LOOPBACK)
    warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, for its coalesced calls
    module, results = import_module(module_name), {}
    for name in names(module):
        dist.init_process_group("roundel", timeout=timedelta(seconds=15))
        try:
            getattr(module, f"check_{name}")(comm.rank, comm.size)
            results[name] = ""
        except BaseException:
            results[name] = f"On rank {comm.rank}: {traceback.format_exc()}"
        dist.destroy_process_group()
    return results


def gloo_group():
    group = dist.new_group(backend="gloo", timeout=timedelta(seconds=15))
    dist.barrier()  # Gloo fails on a rank that is still connecting when another destroys it
    return group
