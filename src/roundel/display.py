"""How a notebook draws an algorithm.

Drawing takes the simulator, which is built on the algorithms. So they know only this slot, which
`roundel/__init__.py` fills.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

algorithm_svg: Callable[[Any], str]
