"""See tensors as buffers, and stage those whose memory the engine can't use."""

from __future__ import annotations

import struct
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch import Tensor

from ...engine.native import Buffer, Layout

_PLAIN_DISPATCH = Tensor.__torch_dispatch__


def buffer_of(tensor: Tensor, cut: bool) -> Buffer | None:
    """None unless its values lie in this process's memory; and lie in order, if it is to be `cut`.

    `Tensor.numpy()` would forbid resizing the storage for good, and `fully_shard` frees its
    buffers that way.
    """
    plain = type(tensor) is Tensor or type(tensor).__torch_dispatch__ is _PLAIN_DISPATCH
    if not (plain and tensor.is_cpu and tensor.layout is torch.strided):
        return None
    if tensor.is_neg() or tensor.is_conj():
        return None
    address, count, item = tensor.data_ptr(), tensor.numel(), tensor.dtype.itemsize
    if count and address == tensor.storage_offset() * item:  # a view adds that to a null pointer
        raise ValueError(f"a tensor of {count} elements has no memory; was its storage freed?")
    if tensor.is_contiguous():
        return Buffer(tensor, address, count, _layout(item))
    if cut or 0 in tensor.stride():
        return None
    loops = tuple((n, step * item) for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return Buffer(tensor, address, 1, _layout(item, loops))


def stand_in(tensor: Tensor) -> Tensor:
    """An empty contiguous CPU tensor of the same shape and dtype."""
    if tensor.layout is not torch.strided:
        raise TypeError(
            "only all_reduce takes sparse tensors, and only torch.sparse_coo; "
            f"this one is {tensor.layout}"
        )
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")


def copy(target: Tensor, source: Tensor) -> Tensor:
    with torch.inference_mode():  # allows parameters and inference tensors, from any thread
        target.copy_(source)
    return target


def tensors_in(data: object) -> list[Tensor]:
    """Those of an argument, however it is nested, or of the buffers that were made of one."""
    if isinstance(data, list | tuple):
        return [tensor for item in data for tensor in tensors_in(item)]
    found = data.owner if isinstance(data, Buffer) else data
    return [found] if isinstance(found, Tensor) else []


@cache
def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    """The dtype of the same name, or else plain bytes, which can travel but not be reduced."""
    name = str(dtype).removeprefix("torch.")
    scalar: type[np.generic] | None = getattr(np, name, None) or getattr(ml_dtypes, name, None)
    if scalar is None or np.dtype(scalar).itemsize != dtype.itemsize:
        return np.dtype(f"V{dtype.itemsize}")
    return np.dtype(scalar)


def _layout(item: int, loops: tuple[tuple[int, int], ...] = ()) -> Layout:
    return Layout(item, loops, struct.pack("2q", 0, item))
