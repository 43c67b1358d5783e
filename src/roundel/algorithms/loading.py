"""Find algorithms by name: in the catalogue, or in a user's file."""

from __future__ import annotations

import runpy
import sys
import traceback
from pathlib import Path

from ..errors import summary
from .definition import Algorithm
from .registry import catalog, is_builtin


def load_algorithm(collective: str, text: str) -> Algorithm:
    """The algorithm for `collective` that `text` names.

    That is a name in the catalogue, `FILE.py:function`, or `FILE.py` if the file has just one.
    """
    path, name = _file_and_name(text)
    if path:
        choices = {one.name: one for one in algorithms_in(path) if one.collective == collective}
    else:
        choices = dict(catalog(collective))
    if name in choices:
        return choices[name]
    if not choices:
        raise ValueError(f'{path} has no function marked @roundel.algorithm("{collective}")')
    if path and not name:
        if len(choices) == 1:
            return next(iter(choices.values()))
        raise ValueError(f"name one as {path}:function; the file has {', '.join(choices)}")
    where = path or "the catalogue"
    raise ValueError(f"{where} has no {collective} algorithm {name!r}; try {', '.join(choices)}")


def algorithms_named(text: str) -> list[Algorithm]:
    """The algorithms of `FILE.py`, or of `FILE.py:function`, for any collective."""
    path, name = _file_and_name(text) if ":" in text else (text, "")
    found = [algorithm for algorithm in algorithms_in(path) if name in ("", algorithm.name)]
    if not found:
        function = f"function {name!r}" if name else "function"
        raise ValueError(f"{path} has no {function} marked @roundel.algorithm(...)")
    return found


def _file_and_name(text: str) -> tuple[str, str]:
    path, _, name = (text, "", "") if text.endswith(".py") else text.rpartition(":")
    return path, name


def algorithms_in(path: str | Path) -> list[Algorithm]:
    """Run a Python file, not as `__main__`, and return the algorithms that it defines.

    They belong to no importable module, so cloudpickle sends them to ranks whole.
    """
    file = Path(path)
    if not file.is_file():
        raise ValueError(f"there is no file {path}")
    folder = str(file.resolve().parent)
    if folder not in sys.path:  # for the modules beside it, as when Python runs it
        sys.path.append(folder)
    try:
        names = runpy.run_path(str(file), run_name="_roundel_file")
    except (Exception, SystemExit) as error:  # an exit with status 0 would pass for a proof
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(file)]
        where = f"{path}{lines[-1] if lines else ''}"
        raise ValueError(f"{where}: {summary(error)}") from error
    found = dict.fromkeys(value for value in names.values() if isinstance(value, Algorithm))
    return [one for one in found if not is_builtin(one)]
