"""Keep `torch.compile` out of the backend's own code, as it stays out of Gloo's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from torch._C._dynamo import eval_frame

F = TypeVar("F", bound=Callable[..., Any])

is_active = eval_frame.get_eval_frame_callback
"""Whether Dynamo would compile a function that is called now. It runs no Python."""


def uncompiled(function: F) -> F:
    """As `torch.compiler.disable`, which would import Dynamo."""
    return _skipped(function, eval_frame._FrameAction.SKIP)


def passed_over(function: F) -> F:
    """Dynamo leaves it alone, but stays active inside it."""
    return _skipped(function, eval_frame._FrameAction.DEFAULT)


def _skipped(function: F, callees: Any) -> F:
    strategy = eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, callees)
    eval_frame.set_code_exec_strategy(function.__code__, strategy)
    return function
