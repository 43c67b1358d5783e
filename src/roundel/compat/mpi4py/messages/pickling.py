"""`MPI.pickle`: how the lower-case methods turn objects into bytes."""

from __future__ import annotations

import pickle as standard
from collections.abc import Callable, Iterable
from typing import Any

from ....runtime.serialization import Codec
from ..datatypes.buffers import buffer

_THRESHOLD = 256 * 1024


class Pickle:
    def __init__(
        self,
        dumps: Callable[..., bytes] | None = None,
        loads: Callable[..., Any] | None = None,
        protocol: int | None = None,
        threshold: int | None = None,
    ) -> None:
        self._dumps = dumps or standard.dumps
        self._loads = loads or standard.loads
        self.PROTOCOL = protocol
        self.THRESHOLD = threshold

    @property
    def PROTOCOL(self) -> int | None:
        return self._protocol

    @PROTOCOL.setter
    def PROTOCOL(self, protocol: int | None) -> None:
        default = protocol is None and self._dumps is standard.dumps
        self._protocol = protocol = standard.HIGHEST_PROTOCOL if default else protocol
        if self is pickle:
            usual = self._dumps is standard.dumps and self._loads is standard.loads
            Codec.__init__(MESSAGES, self._dumps, self._loads, protocol, False)
            Codec.__init__(COLLECTIVES, self._dumps, self._loads, protocol, usual and protocol == 5)

    @property
    def THRESHOLD(self) -> int:
        """The bytes from which `dumps_oob` leaves a buffer out of the pickle."""
        return self._threshold

    @THRESHOLD.setter
    def THRESHOLD(self, threshold: int | None) -> None:
        self._threshold = _THRESHOLD if threshold is None else threshold

    def dumps(self, obj: Any) -> bytes:
        return self._dumps(obj) if self._protocol is None else self._dumps(obj, self._protocol)

    def loads(self, data: Any) -> Any:
        return self._loads(data)

    def dumps_oob(self, obj: Any) -> tuple[bytes, list[buffer]]:
        apart: list[buffer] = []

        def keep_inside(found: standard.PickleBuffer) -> bool:
            if memoryview(found).nbytes < self._threshold:
                return True
            apart.append(buffer(found))
            return False

        return self._dumps(obj, max(self._protocol or 5, 5), buffer_callback=keep_inside), apart

    def loads_oob(self, data: Any, buffers: Iterable[Any]) -> Any:
        return self._loads(data, buffers=buffers)


MESSAGES, COLLECTIVES = Codec(), Codec()
"""They follow `pickle`. A message may be received as a buffer, so it keeps nothing out of band."""
pickle = Pickle.__new__(Pickle)
Pickle.__init__(pickle)
