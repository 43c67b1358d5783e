"""Stage the arrays on a device that buffer specifications name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ....runtime import devices, staging
from .datatype import Datatype
from .specs import Spec


class SpecStaging(staging.Staging):
    """An array whose library can't be written to is left to `memory_of`, as it may be in reach."""

    keeps_order = True

    def source(self, value: Spec, name: str) -> Spec:
        array = array_in(value)
        library = devices.library_of(array)
        if library and not library.can_make(array):
            return value
        return _with(value, super().source(array, name))

    def target(self, value: Spec, name: str, reads: bool = True, shares: bool = False) -> Spec:
        array = array_in(value)
        fields = () if value is array else value[1:]
        shares = not all(isinstance(each, Datatype) and each.is_predefined for each in fields)
        return _with(value, super().target(array, name, shares=shares))


def staged(describe: Callable[..., Any], roles: Mapping[str, str]) -> Callable[..., Any]:
    def is_plain(_: object, spec: Spec) -> bool:
        return type(array := array_in(spec)) is np.ndarray or not hasattr(array, "__dlpack__")

    return staging.staged(describe, roles, lambda _: SpecStaging(), is_plain)


def array_in(spec: Spec) -> Any:
    return spec[0] if isinstance(spec, list | tuple) and spec else spec


def _with(spec: Spec, array: Any) -> Spec:
    if array is array_in(spec):
        return spec
    return [array, *spec[1:]] if isinstance(spec, list | tuple) else array
