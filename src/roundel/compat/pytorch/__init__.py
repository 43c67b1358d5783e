"""A `torch.distributed` backend in Python, which `import roundel.torch` registers."""

from __future__ import annotations

import atexit
from importlib.util import find_spec


def register() -> None:
    for name in ("torch", "ml_dtypes"):
        if find_spec(name) is None:
            raise ModuleNotFoundError(
                f"roundel.torch needs {name}, which is not installed.\n"
                "Install it with: pip install torch ml_dtypes",
                name=name,
            )
    import torch.distributed as dist

    if not dist.is_available():
        raise ImportError("roundel.torch needs torch.distributed, which this PyTorch lacks")

    from . import membership, rendezvous
    from .process_group import NAME, ProcessGroupRoundel

    dist.Backend.register_backend(
        NAME, ProcessGroupRoundel, extended_api=True, devices=["cpu", "cuda"]
    )
    rendezvous.install()
    # Now, so that the exit handlers which the program registers later can still communicate.
    atexit.register(membership.end_all)
