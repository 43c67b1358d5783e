"""See tensors as buffers, and stage those whose memory the engine can't use."""

from __future__ import annotations

import struct
from itertools import pairwise

import torch
from torch import Tensor

from ...engine.native import Buffer, Layout, address_of
from ...runtime.devices import torch_library
from ...runtime.staging import Mirror
from ...runtime.tensors import checked, is_wrapper, span_of, wrapper_error

NAME = "the tensor"


def buffer_of(tensor: Tensor, cut: bool) -> Buffer | None:
    """None unless its values lie in this process's memory; and lie in order, if it is to be `cut`.

    `Tensor.numpy()` would forbid resizing the storage for good, and `fully_shard` frees its
    buffers that way.
    """
    if tensor.layout is not torch.strided:
        which = f", and only torch.sparse_coo; this one is {tensor.layout}"
        raise TypeError("only all_reduce takes sparse tensors" + which * (not tensor.is_sparse))
    if (
        is_wrapper(tensor)
        or not checked(tensor, NAME).is_cpu
        or tensor.is_neg()
        or tensor.is_conj()
    ):
        return None
    address, count, item = tensor.data_ptr(), tensor.numel(), tensor.dtype.itemsize
    if tensor.is_contiguous():
        return Buffer(tensor, address, count, _layout(item))
    if cut or 0 in tensor.stride():
        return None
    loops = tuple((n, step * item) for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return Buffer(tensor, address, 1, _layout(item, loops))


def stage(tensor: Tensor, reads: bool) -> tuple[Buffer, Mirror]:
    """A contiguous copy in host memory.

    A subclass is always read, so that one which forbids that is refused by the receivers too.
    """
    mirror = Mirror(torch_library(tensor), tensor, NAME)
    try:
        if reads or is_wrapper(tensor):
            mirror.download()
    except Exception as error:
        if is_wrapper(tensor):
            raise wrapper_error(tensor, NAME) from error
        raise
    host = mirror.host
    return Buffer(host, address_of(host), host.size, _layout(host.itemsize)), mirror


def copy(target: Tensor, source: Tensor) -> Tensor:
    with torch.inference_mode():  # allows parameters and inference tensors, from any thread
        target.copy_(source)
    return target


def may_overlap(tensors: list[Tensor]) -> bool:
    spans = sorted(
        (tensor.data_ptr(), span_of(tensor) * tensor.element_size())
        for tensor in tensors
        if tensor.layout is torch.strided and not is_wrapper(tensor) and tensor.numel()
    )
    return any(start + nbytes > after for (start, nbytes), (after, _) in pairwise(spans))


def tensors_in(data: object) -> list[Tensor]:
    """Those of an argument, however it is nested, or of the buffers that were made of one."""
    if isinstance(data, list | tuple):
        return [tensor for item in data for tensor in tensors_in(item)]
    found = data.owner if isinstance(data, Buffer) else data
    return [found] if isinstance(found, Tensor) else []


def _layout(item: int, loops: tuple[tuple[int, int], ...] = ()) -> Layout:
    return Layout(item, loops, struct.pack("2q", 0, item))
