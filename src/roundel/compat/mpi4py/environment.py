"""Initialising and finalising, and what a program asks about the library and the machine."""

from __future__ import annotations

import atexit
import os
import threading
import time
from typing import Any

from ...launch.join import environment
from ...launch.join.world import current_job
from ...version import __version__
from .base import constants
from .base.config import rc, read_variables
from .base.constants import ERR_OTHER, THREAD_MULTIPLE, THREAD_SINGLE
from .base.errors import error
from .base.info import Info
from .communicators.comms import COMM_SELF, COMM_WORLD
from .messages.buffers import attachable
from .messages.extras import idle_request
from .messages.requests import Request


class _State:
    thread_level: int | None = None
    """None until initialised."""
    main_thread = 0
    finalized = False
    attached: object = None


def Init() -> None:
    Init_thread(THREAD_SINGLE)


def Init_thread(required: int = THREAD_MULTIPLE) -> int:
    if Is_initialized():
        raise error(ERR_OTHER, "MPI has been initialised already")
    _State.thread_level, _State.main_thread = required, threading.get_ident()
    if environment.detect() is not None:
        # Under another launcher joining waits for all ranks, so it can't be left to a first use.
        COMM_WORLD.Get_rank()
    return required


def Finalize() -> None:
    """This waits for nobody. The rank leaves its job when its process ends."""
    if not Is_initialized() or _State.finalized:
        raise error(ERR_OTHER, "MPI is not initialised, or has been finalised already")
    _delete_attributes()
    _State.finalized = True


def _delete_attributes() -> None:
    """Libraries hang their clean-up on these."""
    COMM_SELF._delete_attributes()
    COMM_WORLD._delete_attributes()


def Is_initialized() -> bool:
    return _State.thread_level is not None


def Is_finalized() -> bool:
    job = current_job()
    return _State.finalized or (job is not None and job.ended)


def Query_thread() -> int:
    return _State.thread_level or THREAD_SINGLE


def Is_thread_main() -> bool:
    return threading.get_ident() == _State.main_thread


def Get_version() -> tuple[int, int]:
    return constants.VERSION, constants.SUBVERSION


def Get_library_version() -> str:
    return f"Roundel {__version__}, standing in for mpi4py"


def get_vendor() -> tuple[str, tuple[int, int, int]]:
    major, minor, patch = map(int, __version__.split(".")[:3])
    return "Roundel", (major, minor, patch)


def Get_abi_version() -> tuple[int, int]:
    """MPI's answer for a library without the standard binary interface."""
    return -1, -1


def Get_abi_info() -> Info:
    return Info()


Get_abi_fortran_info = Get_abi_info


def Get_hw_resource_info() -> Info:
    return Info.Create()


def Get_processor_name() -> str:
    return os.uname().nodename


def Wtime() -> float:
    return time.perf_counter()


def Wtick() -> float:
    return time.get_clock_info("perf_counter").resolution


def Pcontrol(level: int) -> None:
    """A hint for a profiler, and there is none."""


def Attach_buffer(buf: Any) -> None:
    _State.attached = attachable(buf, _State.attached)


def Detach_buffer() -> Any:
    buf, _State.attached = _State.attached, None
    return buf


def Flush_buffer() -> None:
    """Buffered sends make copies of their own, so the attached buffer is always free."""


def Iflush_buffer() -> Request:
    return Request._of(idle_request())


def _finalize_at_exit(pid: int) -> None:
    """Exit handlers that run after this one may still communicate, so only the job's end counts."""
    if os.getpid() == pid and not Is_finalized():
        _delete_attributes()


def start() -> None:
    """Do what `mpi4py.rc` asks for at import."""
    read_variables()
    if rc.initialize:
        level = f"THREAD_{str(rc.thread_level).upper()}" if rc.threads else "THREAD_SINGLE"
        Init_thread(getattr(constants, level, THREAD_MULTIPLE))
    if rc.finalize or (rc.finalize is None and rc.initialize):
        atexit.register(_finalize_at_exit, os.getpid())
