"""Say why a rank ended, from the exception that ended it."""

from __future__ import annotations

import os
from types import TracebackType

from ..errors import summary
from ..host.processes import describe_exit


def reason_for(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return describe_exit(exit_status(error))
    return f"raised {summary(error)}"


def exit_status(error: BaseException) -> int:
    """The status with which Python ends when nothing catches this exception."""
    if isinstance(error, SystemExit):
        return error.code & 0xFF if isinstance(error.code, int) else int(error.code is not None)
    return 130 if isinstance(error, KeyboardInterrupt) else 1


def user_frames(error: BaseException) -> TracebackType | None:
    """The traceback without the outer frames that only start the user's code."""
    frames = error.__traceback__
    while frames:
        frame = frames.tb_frame
        ours = frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep)
        if not ours and frame.f_globals.get("__name__") != "runpy":
            break
        frames = frames.tb_next
    return frames
