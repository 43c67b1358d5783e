"""A `torch.distributed` backend in Python. `hooks.py` makes it known to PyTorch."""

from __future__ import annotations

from importlib.util import find_spec


def require() -> None:
    """Raise unless the backend can be loaded."""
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
