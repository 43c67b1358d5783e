"""Copy arrays between a device and host memory, with their own library.

Every copy is ordered after the work on the caller's stream, and is over when it returns.
"""

from __future__ import annotations

import math
import sys
import weakref
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, Literal, NamedTuple

import numpy as np

from ..engine.native import address_of, view
from . import tensors
from .arrays import Array, is_on_host, numpy_before

_MOST_IDLE_BLOCKS = 32
_MOST_IDLE_BYTES = 2**30


class Form(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: Literal["C", "F"] = "C"


class Library:
    """Any library with DLPack. To write or to make an array, it needs the array API too."""

    def __init__(self) -> None:
        self._idle: dict[int, Array] = {}

    def form(self, array: Any, name: str) -> Form:
        if numpy_before("2.1.0"):
            raise TypeError(f"{name} is in a device's memory, and copying it needs NumPy 2.1")
        try:
            copy = np.from_dlpack(array, device="cpu")
        except (BufferError, RuntimeError, TypeError) as error:
            raise TypeError(
                f"{name} is in a device's memory, and gives no copy: {error}"
            ) from error
        return Form(copy.shape, copy.dtype, "F" if np.isfortran(copy) else "C")

    def can_make(self, like: Any) -> bool:
        return hasattr(like, "__array_namespace__")

    def can_write(self, array: Any) -> bool:
        return self.can_make(array) and hasattr(array, "__setitem__")

    def stream(self, array: Any) -> Any:
        """The calling thread's, for `upload` and `new`, which may run on another."""
        return None

    def download(self, array: Any, host: Array) -> None:
        host[...] = np.from_dlpack(array, device="cpu")

    def upload(self, host: Array, array: Any, stream: Any) -> None:
        array[...] = self.new(host, array, stream)

    def new(self, host: Array, like: Any, stream: Any) -> Any:
        # The library may keep its operand, or read it later, so that is a copy.
        return like.__array_namespace__().asarray(np.array(host), device=like.device)

    def allocate(self, nbytes: int) -> Array:
        return np.empty(nbytes, np.uint8)

    def borrow(self, form: Form) -> Array:
        """Host memory, which is used again once this array and its views have gone."""
        nbytes = math.prod(form.shape) * form.dtype.itemsize
        if not nbytes:
            return np.empty(*form)
        step = max(1 << nbytes.bit_length() >> 3, 64)
        size = -(-nbytes // step) * step
        # A finaliser may change the dict at any moment, so each use of it is a single step.
        found = (
            self._idle.pop(key, None) for key, each in [*self._idle.items()] if len(each) == size
        )
        block = next((each for each in found if each is not None), None)
        block = self.allocate(size) if block is None else block
        lease = view(address_of(block), nbytes, True, (block,))
        weakref.finalize(lease, self._take_back, block).atexit = False
        return lease.view(form.dtype).reshape(form.shape, order=form.order)

    def _take_back(self, block: Array) -> None:
        self._idle[id(block)] = block
        total = 0
        for count, (key, each) in enumerate(reversed([*self._idle.items()])):
            total += len(each)
            if count >= _MOST_IDLE_BLOCKS or total > _MOST_IDLE_BYTES:
                self._idle.pop(key, None)


class _Torch(Library):
    def __init__(self, pins: bool) -> None:
        super().__init__()
        self._pins = pins

    def form(self, array: Any, name: str) -> Form:
        array = tensors.settled(array)
        if not tensors.is_wrapper(array):
            tensors.checked(array, name)
        turned = (
            not array.is_contiguous() and array.permute(*range(array.ndim)[::-1]).is_contiguous()
        )
        return Form(tuple(array.shape), tensors.numpy_dtype(array.dtype), "F" if turned else "C")

    def can_make(self, like: Any) -> bool:
        return True

    def stream(self, array: Any) -> Any:
        module = sys.modules["torch"].get_device_module(array.device)
        return module.current_stream(array.device) if hasattr(module, "current_stream") else None

    def download(self, array: Any, host: Array) -> None:
        with sys.modules["torch"].inference_mode():
            self._tensor(host, array).copy_(tensors.settled(array))

    def upload(self, host: Array, array: Any, stream: Any) -> None:
        # This mode allows parameters and inference tensors, from any thread.
        with self._on(array, stream), sys.modules["torch"].inference_mode():
            tensors.settled(array).copy_(self._tensor(host, array))
        if hasattr(stream, "synchronize"):
            stream.synchronize()

    def new(self, host: Array, like: Any, stream: Any) -> Any:
        torch, dtype = sys.modules["torch"], like.dtype
        if tensors.numpy_dtype(dtype) != host.dtype:
            dtype = getattr(torch, host.dtype.name, None)
            if not isinstance(dtype, torch.dtype):
                raise TypeError(f"PyTorch has no dtype like {host.dtype}")
        with self._on(like, stream):
            array = torch.empty(host.shape, dtype=dtype, device=like.device)
        self.upload(host, array, stream)
        return array

    def allocate(self, nbytes: int) -> Array:
        torch = sys.modules["torch"]
        with suppress(RuntimeError):  # no more can be pinned
            if self._pins:
                block = torch.empty(nbytes, dtype=torch.uint8, device="cpu", pin_memory=True)
                return np.asarray(block.numpy())
        return super().allocate(nbytes)

    def _on(self, array: Any, stream: Any) -> AbstractContextManager[Any]:
        module = sys.modules["torch"].get_device_module(array.device)
        return nullcontext() if stream is None else module.stream(stream)

    def _tensor(self, host: Array, like: Any) -> Any:
        torch = sys.modules["torch"]
        if not host.size:
            return torch.empty(host.shape, dtype=like.dtype, device="cpu")
        items = torch.from_numpy(bytes_of(host)).view(like.dtype)
        return items.as_strided(host.shape, [step // host.itemsize for step in host.strides])


class _CuPy(Library):
    def form(self, array: Any, name: str) -> Form:
        turned = array.flags.f_contiguous and not array.flags.c_contiguous
        return Form(array.shape, array.dtype, "F" if turned else "C")

    def can_make(self, like: Any) -> bool:
        return True

    def stream(self, array: Any) -> Any:
        with array.device:
            return sys.modules["cupy"].cuda.get_current_stream()

    def download(self, array: Any, host: Array) -> None:
        with array.device:
            array.get(out=host)
            self.stream(array).synchronize()

    def upload(self, host: Array, array: Any, stream: Any) -> None:
        with array.device, stream:
            if array.flags.c_contiguous and host.flags.c_contiguous:
                array.set(host)
            else:
                array[...] = sys.modules["cupy"].asarray(host)
            stream.synchronize()

    def new(self, host: Array, like: Any, stream: Any) -> Any:
        with like.device, stream:
            array = sys.modules["cupy"].empty(host.shape, host.dtype)
        self.upload(host, array, stream)
        return array

    def allocate(self, nbytes: int) -> Array:
        with suppress(RuntimeError, MemoryError):  # no more can be pinned
            memory = sys.modules["cupy"].cuda.alloc_pinned_memory(nbytes)
            return np.frombuffer(memory, np.uint8, nbytes)
        return super().allocate(nbytes)


class _Jax(Library):
    """It orders its own work, and its arrays never change."""

    def form(self, array: Any, name: str) -> Form:
        return Form(array.shape, np.dtype(array.dtype))

    def can_write(self, array: Any) -> bool:
        return False

    def download(self, array: Any, host: Array) -> None:
        host[...] = np.asarray(array)

    def new(self, host: Array, like: Any, stream: Any) -> Any:
        put, copy = sys.modules["jax"].device_put, np.array(host)
        if not like.committed:  # it may still move to the device of its next operand
            return put(copy)
        try:
            return put(copy, like.sharding)
        except ValueError:  # the new shape can't be spread in the same way
            return put(copy, min(like.devices(), key=lambda device: device.id))


_ANY, _CUPY, JAX = Library(), _CuPy(), _Jax()
_TORCH_ON_HOST, _TORCH_ON_DEVICE = _Torch(pins=False), _Torch(pins=True)


def torch_library(tensor: Any) -> Library:
    return _TORCH_ON_HOST if tensor.is_cpu else _TORCH_ON_DEVICE


def is_jax(value: object) -> bool:
    jax = sys.modules.get("jax")
    return bool(jax and isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer))


def library_of(value: Any) -> Library | None:
    """None for anything but an array on a device."""
    if isinstance(value, np.ndarray | np.generic) or not hasattr(value, "__dlpack__"):
        return None
    if tensors.is_tensor(value):
        tensor = tensors.settled(value)
        no_device = tensor.is_cpu or tensor.is_meta or tensors.is_wrapper(tensor)
        return None if no_device else _TORCH_ON_DEVICE
    if is_jax(value):
        return None if [each.platform for each in value.devices()] == ["cpu"] else JAX
    if (cupy := sys.modules.get("cupy")) and isinstance(value, cupy.ndarray):
        return _CUPY
    if not hasattr(value, "__dlpack_device__"):
        return None
    return None if is_on_host(value) and _is_on_default_device(value) else _ANY


def bytes_of(host: Array) -> Array:
    """Those of an array that is contiguous in either order."""
    return host.reshape(-1, order="A").view(np.uint8)


def _is_on_default_device(value: Any) -> bool:
    """A library may have devices that DLPack calls the CPU."""
    try:
        default = value.__array_namespace__().__array_namespace_info__().default_device()
        return default is None or bool(value.device == default)
    except (AttributeError, RuntimeError):  # it has an older array API, or none
        return True
