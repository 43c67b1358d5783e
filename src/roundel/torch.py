"""Importing this registers the `torch.distributed` backend "roundel"."""

from .compat.pytorch.hooks import register as _register

__all__: list[str] = []

_register()
