"""What a few kinds of request need beside the engine's. Most requests have no extra."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from ....engine import native
from ....launch.join.world import world_job
from ....runtime.calls import Arguments, Call, Mode
from ....runtime.messages import Flag, message
from ..base.constants import ERR_ARG
from ..base.errors import call_back, error
from ..groups.comm_base import new_group
from .status import Envelope, Status


class Extra:
    """This one does nothing. It marks a request whose number is in the table of handles."""

    def started(self, request: native.Request) -> None:
        pass

    def outcome(self, result: Any, status: Status | None) -> Any:
        """Gets the result of the request, whose status has been filled in."""
        return result

    def cancel(self, request: native.Request) -> None:
        native.cancel(request)

    def free(self) -> None:
        """The engine completes a request that nobody holds."""


class Arrived(Extra):
    """A message that has been received already."""

    def __init__(self, envelope: Envelope, load: Callable[[], object] | None = None) -> None:
        self._envelope, self._load = envelope, load

    def outcome(self, result: Any, status: Status | None) -> Any:
        if status is not None:
            status._fill(self._envelope)
        return self._load and self._load()


class Partitioned(Extra):
    """A send that goes as one message, once all its partitions are ready."""

    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self._missing: set[int] = set()
        self._lock = threading.Lock()

    def started(self, request: native.Request) -> None:
        self._missing = set(range(self._partitions))
        self.mark_ready(request, ())

    def mark_ready(self, request: native.Request, partitions: Sequence[int]) -> None:
        with self._lock:
            if not self._missing.issuperset(partitions):
                raise error(ERR_ARG, f"not all the partitions {list(partitions)} are awaited")
            self._missing.difference_update(partitions)
            if not self._missing:
                native.release(request)

    def cancel(self, request: native.Request) -> None:
        """A send simply completes."""


class Generalised(Extra):
    """Work of the program's own, which says when it is complete."""

    def __init__(self, callbacks: dict[str, Callable[..., object] | None]) -> None:
        self._callbacks = callbacks
        self.result: object = None

    def outcome(self, result: Any, status: Status | None) -> Any:
        self._call("query", Status() if status is None else status)
        return self.result

    def cancel(self, request: native.Request) -> None:
        self._call("cancel", not native.is_running(request))

    def free(self) -> None:
        try:
            self._call("free")
        finally:
            self._callbacks = {}

    def _call(self, name: str, *arguments: object) -> None:
        if callback := self._callbacks.get(name):
            call_back(callback, *arguments)


def idle_request(
    extra: Extra | None = None,
    flags: Flag = Flag.NONE,
    mode: Mode = Mode.NONBLOCKING,
    before: Callable[[], object] | None = None,
) -> native.Request:
    """One that moves nothing, and so ends at once unless it is gated."""
    caller = _alone()
    action = message(native.group_of(caller), None, None, flags)
    request: native.Request = native.run(caller, Call(action, Arguments(), mode, before=before))
    if extra:
        native.set_extra(request, extra)
    return request


@cache
def _alone() -> native.Caller:
    return native.Caller(new_group("this rank's own requests", [world_job().rank]))
