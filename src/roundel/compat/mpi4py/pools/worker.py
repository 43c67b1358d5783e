"""A worker's life: take one pickled order after another, and answer each."""

from __future__ import annotations

import io
import os
import runpy
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Client
from types import ModuleType
from typing import Any, NamedTuple

from .. import shim
from ..communicators.comms import COMM_WORLD, Intracomm
from ..messages.pickling import pickle

MAIN = "__worker__"
"""The name under which a worker runs the program's main module."""

here = threading.local()
"""`comm` in a worker's thread, and `is_importing` while that runs the main module."""


class Setup(NamedTuple):
    """What a worker does before an executor's first task."""

    main: tuple[str, str] | None
    """The main module's name, if it has one, and its file."""
    path: list[str]
    wdir: str | None
    env: dict[str, str]
    names: bytes
    initializer: bytes
    """These two are pickled apart, since they may refer to the main module."""

    def __call__(self) -> None:
        sys.path.extend(folder for folder in self.path if folder not in sys.path)
        os.environ.update(self.env)
        if self.main and MAIN not in sys.modules:
            _import_main(*self.main)
        if self.wdir:
            os.chdir(self.wdir)
        vars(sys.modules["__main__"]).update(pickle.loads(self.names))
        pickle.loads(self.initializer)()


def _import_main(name: str, file: str) -> None:
    """Tasks are pickled by name, so its functions must have the module itself for their globals."""
    module = sys.modules[MAIN] = sys.modules["__main__"] = ModuleType(MAIN)
    here.is_importing = True
    try:
        if name:
            _, spec, code = runpy._get_module_details(name)  # type: ignore[attr-defined]
            module.__package__ = spec.parent
        else:
            with io.open_code(file) as source:
                code = compile(source.read(), file, "exec", dont_inherit=True)
        module.__file__ = file
        exec(code, vars(module))
    finally:
        here.is_importing = False


def answer(order: bytes) -> bytes:
    """The result and None, or else the exception and its traceback."""
    try:
        return pickle.dumps((pickle.loads(order)(), None))
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        text = "".join(traceback.format_exception(error))
        try:
            pickle.loads(pickled := pickle.dumps((error, text)))
        except Exception as second:
            return pickle.dumps((TypeError(f"a task's exception can't travel: {second}"), text))
        return pickled


def serve(comm: Intracomm, take: Callable[[], Any], give: Callable[[bytes], object]) -> None:
    """Until an empty order comes. `comm` has all the workers."""
    here.comm = comm
    try:
        while order := take():
            give(answer(order))
    finally:
        del here.comm


def serve_in_team(_: object, address: str, key: bytes) -> None:
    shim.install()
    with Client(address, authkey=key) as line:
        serve(COMM_WORLD, line.recv_bytes, line.send_bytes)
