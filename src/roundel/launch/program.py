"""Run a user's program in this process, as the `python` command would."""

from __future__ import annotations

import builtins
import os
import sys
from importlib import machinery
from types import ModuleType


def run(target: str, *, is_module: bool) -> None:
    """Do what `python target` or `python -m target` does. The caller has set `sys.argv`."""
    module = _new_main()
    if is_module:
        _search_first(os.getcwd())
        _run_module(target, set_argv=True)
    elif os.path.isdir(target) or target.endswith((".zip", ".pyz")):
        _search_first(os.path.abspath(target), always=True)
        _run_module("__main__", set_argv=False)
    else:
        _search_first(os.path.dirname(os.path.realpath(target)))
        _run_script(os.path.abspath(target), module)


def run_code(code: str) -> None:
    """Do what `python -c code` does."""
    module = _new_main()
    _search_first("")
    exec(compile(code, "<string>", "exec", dont_inherit=True), vars(module))


def _new_main() -> ModuleType:
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module)["__builtins__"] = builtins
    return module


def _search_first(folder: str, *, always: bool = False) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = folder  # in place of the launcher's own
    elif always:
        sys.path.insert(0, folder)


def _run_module(name: str, *, set_argv: bool) -> None:
    import runpy

    # The public functions take `__main__` away again before exit handlers and threads have run.
    runpy._run_module_as_main(name, set_argv)  # type: ignore[attr-defined]


def _run_script(path: str, module: ModuleType) -> None:
    module.__file__ = path
    if path.endswith(".pyc"):
        module.__loader__ = compiled = machinery.SourcelessFileLoader("__main__", path)
        code = compiled.get_code("__main__")
    else:
        module.__loader__ = source = machinery.SourceFileLoader("__main__", path)
        code = compile(source.get_data(path), path, "exec", dont_inherit=True)
    assert code is not None
    exec(code, vars(module))
