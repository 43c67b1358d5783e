"""The profiler's event for a call, which lasts until the call's work has ended."""

from __future__ import annotations

import threading
from typing import Any

import torch
from torch import Tensor

from .futures import Future

is_active = torch._C._autograd._profiler_enabled


class Event:
    def __init__(self, name: str, inputs: list[Tensor]) -> None:
        record: Any = torch._C._autograd._record_function_with_args_enter(name, *inputs)
        self._ended: Future | None = Future()
        self._thread = threading.get_ident()
        self._lock = threading.Lock()
        # This carries the profiler's state to the thread that completes the future.
        with torch._C.DisableTorchFunctionSubclass(), torch._C._DisableTorchDispatch():
            torch.ops.profiler._call_end_callbacks_on_jit_fut._RecordFunction(record, self._ended)

    def end(self) -> None:
        """The profiler takes an event that ends on its own thread for a part of that thread's
        call stack. This one may overlap others, as Gloo's do."""
        with self._lock:
            ended, self._ended = self._ended, None
            if ended and threading.get_ident() != self._thread:
                ended.set_result(None)
            elif ended:
                other = threading.Thread(
                    target=ended.set_result, args=(None,), name="roundel event"
                )
                other.start()
                other.join()
