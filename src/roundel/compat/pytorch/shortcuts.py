"""The commonest blocking calls, whose time at small sizes is nearly all Python's.

Each takes the operands of its namesake in collectives.py. It runs the same Roundel call and
returns the results if the case is plain, and otherwise does nothing and returns None.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import Tensor
from torch.distributed import ReduceOp

from ...comm.collectives import Collectives
from .tensors import direct_array

Caller = Collectives[Any]
Results = list[Tensor] | None

_SUM = ReduceOp.SUM
_ADD = np.add


def allreduce(caller: Caller, ranks: int, operands: tuple[Any, ...]) -> Results:
    tensors, options = operands
    if len(tensors) != 1 or (x := direct_array(tensors[0])) is None:
        return None
    if options.reduceOp == _SUM:
        caller.allreduce(x, x, op=_ADD)
        return [tensors[0]]
    return None


def all_gather_single(caller: Caller, ranks: int, operands: tuple[Any, ...]) -> Results:
    output, input, _ = operands
    x, out = direct_array(input), direct_array(output)
    if x is None or out is None or len(out) != ranks * len(x):
        return None
    caller.allgather(x, out)
    return [output]


def reduce_scatter_single(caller: Caller, ranks: int, operands: tuple[Any, ...]) -> Results:
    output, input, options = operands
    x, out = direct_array(input), direct_array(output)
    if x is None or out is None or len(x) != ranks * len(out):
        return None
    if options.reduceOp == _SUM:
        caller.reduce_scatter(x, out, op=_ADD)
        return [output]
    return None


def all_to_all_single(caller: Caller, ranks: int, operands: tuple[Any, ...]) -> Results:
    output, input, output_splits, input_splits, _ = operands
    x, out = direct_array(input), direct_array(output)
    if x is None or out is None or len(output_splits) or len(input_splits):
        return None
    shape = input.shape
    if not shape or shape[0] % ranks or output.shape != shape:
        return None
    counts = [len(x) // ranks] * ranks
    caller.alltoallv(x, counts, out, recv_counts=counts)
    return [output]
