import numpy as np
from numpy.typing import NDArray

_Bytes = NDArray[np.uint8]
_Axes = tuple[int, ...] | None

def view(address: int, nbytes: int, writable: bool, owner: object, /) -> _Bytes: ...
def view_of_numbers(array: object, /) -> _Bytes | None: ...
def view_of_buffer(buffer: memoryview, /) -> _Bytes | None: ...
def read_dlpack(
    capsule: object, /
) -> tuple[int, bool, tuple[int, int, int], _Axes, _Axes] | None: ...
def move(
    origin: int, runs: NDArray[np.int64], loops: bytes, packed: _Bytes, unpacks: bool, /
) -> None: ...

class Exporter:
    _address: int
    _nbytes: int
    _readonly: bool
    def __buffer__(self, flags: int, /) -> memoryview: ...
