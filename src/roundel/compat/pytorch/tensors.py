"""See tensors as flat arrays, and stage those whose memory the engine can't use."""

from __future__ import annotations

from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch import Tensor

from ...runtime.arrays import Array

_PLAIN_DISPATCH = Tensor.__torch_dispatch__
_STRIDED = torch.strided


def direct_array(tensor: Tensor) -> Array | None:
    """As `array_of`, or None unless the tensor's values lie in order in this process's memory."""
    if (
        (type(tensor) is Tensor or type(tensor).__torch_dispatch__ is _PLAIN_DISPATCH)
        and tensor.is_cpu
        and tensor.layout is _STRIDED
        and tensor.is_contiguous()
        and not tensor.is_neg()
    ):
        dtype = tensor.dtype
        if not (dtype.is_complex and tensor.is_conj()):
            return _array_at(tensor.data_ptr(), tensor.storage_offset(), tensor.numel(), dtype)
    return None


def stand_in(tensor: Tensor) -> Tensor:
    """An empty contiguous CPU tensor of the same shape and dtype."""
    if tensor.layout is not _STRIDED:
        raise TypeError(
            "only all_reduce takes sparse tensors, and only torch.sparse_coo; "
            f"this one is {tensor.layout}"
        )
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")


def copy(target: Tensor, source: Tensor) -> Tensor:
    with torch.inference_mode():  # allows parameters and inference tensors, from any thread
        target.copy_(source)
    return target


def array_of(tensor: Tensor) -> Array:
    """A contiguous CPU tensor's memory. The caller must keep the tensor while it uses the array.

    `Tensor.numpy()` would forbid resizing the storage for good, and `fully_shard` frees its
    buffers that way. DLPack takes longer than a small collective.
    """
    return _array_at(tensor.data_ptr(), tensor.storage_offset(), tensor.numel(), tensor.dtype)


@lru_cache(maxsize=4096)
def _array_at(address: int, offset: int | torch.SymInt, count: int, dtype: torch.dtype) -> Array:
    if not count:
        return np.empty(0, _numpy_dtype(dtype))
    if address == offset * dtype.itemsize:  # a view adds its offset even to a null pointer
        raise ValueError(f"a tensor of {count} elements has no memory; was its storage freed?")
    shape = (count * dtype.itemsize,)
    interface = {"version": 3, "typestr": "|u1", "shape": shape, "data": (address, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(_numpy_dtype(dtype))


@lru_cache
def _numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    """The dtype of the same name, or else plain bytes, which can travel but not be reduced."""
    name = str(dtype).removeprefix("torch.")
    scalar: type[np.generic] | None = getattr(np, name, None) or getattr(ml_dtypes, name, None)
    if scalar is None or np.dtype(scalar).itemsize != dtype.itemsize:
        return np.dtype(f"V{dtype.itemsize}")
    return np.dtype(scalar)
