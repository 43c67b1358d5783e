"""PyTorch's `ReduceOp`s as ufuncs."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributed import ReduceOp

from ...engine.native import in_plain_float_mode
from .transfer import Transfer

_SUM, _AVG, _PREMUL_SUM = (op.value for op in (ReduceOp.SUM, ReduceOp.AVG, ReduceOp.PREMUL_SUM))
_UFUNCS: dict[int, np.ufunc] = {
    _SUM: np.add,
    _AVG: np.add,
    _PREMUL_SUM: np.add,
    ReduceOp.PRODUCT.value: np.multiply,
    ReduceOp.MIN.value: np.minimum,
    ReduceOp.MAX.value: np.maximum,
    ReduceOp.BAND.value: np.bitwise_and,
    ReduceOp.BOR.value: np.bitwise_or,
    ReduceOp.BXOR.value: np.bitwise_xor,
}


def prepare(
    transfer: Transfer, op: Any, inputs: list[Tensor], results: list[Tensor]
) -> tuple[np.ufunc, list[Tensor]]:
    """The ufunc for `op`, and the tensors to reduce with it."""
    code = op.op.value
    if code == _SUM:
        return np.add, inputs
    for tensor in inputs:
        _check(op, code, tensor.dtype)
    if code == _AVG:
        # Under a name of its own, so that a rank which only sums is seen to disagree.
        transfer.prefix, transfer.repeats = "averaging ", False
        transfer.last = tuple(
            partial(in_plain_float_mode, _divide, total, transfer.ranks) for total in results
        )
    elif code == _PREMUL_SUM:
        transfer.repeats = False
        inputs = [
            (tensor.detach() * op.factor).view_as(tensor).to(tensor.dtype) for tensor in inputs
        ]
    return _UFUNCS[code], inputs


def _check(op: Any, code: int, dtype: torch.dtype) -> None:
    inexact = dtype.is_floating_point or dtype.is_complex
    ufunc = _UFUNCS[code]
    if (
        (code == _AVG and dtype is torch.bool)
        or (code == _PREMUL_SUM and not inexact)
        or (ufunc in (np.minimum, np.maximum) and dtype.is_complex)
        or (ufunc in (np.bitwise_and, np.bitwise_or, np.bitwise_xor) and inexact)
    ):
        raise TypeError(f"ReduceOp.{op.op.name} can't be applied to {dtype}")


def _divide(total: Tensor, count: int) -> None:
    inexact = total.dtype.is_floating_point or total.dtype.is_complex
    with torch.inference_mode():
        total.div_(count, rounding_mode=None if inexact else "trunc")
