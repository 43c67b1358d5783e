"""Warn at the line of the program that made the call."""

from __future__ import annotations

import os
import sys
import warnings
from types import FrameType

from ..errors import MismatchWarning

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def warn(text: str) -> None:
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, MismatchWarning, stacklevel=level)
