"""PyTorch's tensors, for every front end. Only a program that has imported PyTorch has any."""

from __future__ import annotations

import sys
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def settled(tensor: Any) -> Any:
    """The result of a functional collective is a promise of a tensor. This waits for that."""
    module = sys.modules.get("torch.distributed._functional_collectives")
    return tensor.wait() if module and isinstance(tensor, module.AsyncCollectiveTensor) else tensor


def is_wrapper(tensor: Any) -> bool:
    """Whether its class makes up its values, as a DTensor's does. Its own memory means nothing."""
    return type(tensor).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__


def wrapper_error(tensor: Any, name: str) -> TypeError:
    hint = "its to_local() or full_tensor()" if hasattr(tensor, "to_local") else "a plain tensor"
    return TypeError(
        f"{name} is a {type(tensor).__name__}, which keeps no values in its memory; pass {hint}"
    )


def checked(tensor: Any, name: str) -> Any:
    """The plain tensor that it stands for, if all its elements have memory."""
    tensor = settled(tensor)
    if is_wrapper(tensor):
        raise wrapper_error(tensor, name)
    if tensor.is_meta:
        raise TypeError(f"{name} is a meta tensor, whose values are in no device's memory")
    if tensor.is_nested or tensor.layout is not sys.modules["torch"].strided:
        kind = "a nested tensor" if tensor.is_nested else tensor.layout
        raise TypeError(f"{name} can't be viewed as an array: it is {kind}")
    count, item = tensor.numel(), tensor.element_size()
    try:
        address, held = tensor.data_ptr(), tensor.untyped_storage().nbytes()
    except RuntimeError:  # as inside torch.vmap
        raise TypeError(f"{name} is a tensor that has no storage of its own") from None
    offset = tensor.storage_offset()
    # A view adds its offset to a null pointer.
    if count and (address == offset * item or held < (offset + span_of(tensor)) * item):
        raise ValueError(
            f"{name} has no memory for its {count} elements; was its storage freed or resized?"
        )
    return tensor


def span_of(tensor: Any) -> int:
    """The elements of storage from its first to its last."""
    if tensor.is_contiguous():
        return int(tensor.numel())
    return 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))


def on_host(tensor: Any, name: str) -> Any:
    """As `checked`, for one whose memory is to be used as it is."""
    tensor = checked(tensor, name)
    if tensor.is_conj() or tensor.is_neg():
        raise TypeError(
            f"{name} can't be viewed as an array: it is a lazy view; "
            "call resolve_conj() and resolve_neg()"
        )
    return tensor


def placement(tensor: Any, name: str) -> object:
    """What must stay the same while a request points at its memory."""
    tensor = on_host(tensor, name)
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def as_array(tensor: Any, name: str) -> NDArray[Any]:
    """Not by `tensor.numpy()`, after which the tensor's storage could never be resized."""
    if tensor.is_quantized:
        raise TypeError(f"{name} is a quantized tensor; pass its dequantize() or int_repr()")
    dtype = numpy_dtype(tensor.dtype)
    interface = {
        "version": 3,
        "data": (tensor.data_ptr() or 1, False),
        "typestr": f"V{dtype.itemsize}",
        "shape": tuple(tensor.shape),
        "strides": tuple(step * dtype.itemsize for step in tensor.stride()),
    }
    owner = SimpleNamespace(__array_interface__=interface, storage=tensor.untyped_storage())
    return np.asarray(owner).view(dtype)


@cache
def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    """The dtype of the same name, or else plain bytes, which can travel but not be reduced."""
    name = str(dtype).removeprefix("torch.")
    scalar: type[np.generic] | None = getattr(np, name, None)
    if scalar is None and "float" in name:
        try:
            import ml_dtypes
        except ImportError:
            raise TypeError(f"{dtype} needs ml_dtypes; run: pip install ml_dtypes") from None
        scalar = getattr(ml_dtypes, name, None)
    if scalar is None or np.dtype(scalar).itemsize != dtype.itemsize:
        return np.dtype(f"V{dtype.itemsize}")
    return np.dtype(scalar)
