"""A future whose value C++ sees as a list of tensors, as DDP's built-in FP16 hook demands.

What Python puts into a future is an opaque object to C++. Only TorchScript can give it a type.
"""

from __future__ import annotations

import threading
import time
from functools import cache
from typing import Any

import torch
from torch import Tensor

Future = torch.futures.Future[Any]

_LONGEST_LAG = 1.0  # seconds
_SCRIPT = """
def outcome(ended: Future[List[Tensor]], results: List[Tensor]) -> List[Tensor]:
    wait(ended)
    return results

def follow(ended: Future[List[Tensor]], results: List[Tensor]) -> Future[List[Tensor]]:
    return fork(outcome, ended, results)
"""


def typed_if_half(future: Future, results: list[Tensor]) -> Future:
    """It ends on another thread, a little later. So calls that can't be the hook's go without."""
    if len(results) != 1 or results[0].dtype is not torch.float16 or results[0].ndim != 1:
        return future
    typed: Future = _script().follow(future, results)
    return typed


def let_finish(future: Future) -> Future:
    """For one that another thread is about to complete.

    A thread that Python didn't start may be of the pool that has to do so, and doesn't wait.
    """
    if future.done() or threading.get_ident() not in (each.ident for each in threading.enumerate()):
        return future
    deadline = time.monotonic() + _LONGEST_LAG
    while not future.done() and time.monotonic() < deadline:
        time.sleep(0)
    return future


@cache
def _script() -> Any:
    unit: Any = torch._C.CompilationUnit()
    # Newer versions of PyTorch have only the private names.
    unit.define(_SCRIPT, {name: vars(torch.jit)[f"_{name}"] for name in ("fork", "wait")}.get)
    return unit
