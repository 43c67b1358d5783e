"""Roundel's errors in a form that code written for PyTorch catches too, as `RuntimeError`."""

from __future__ import annotations

import builtins

from torch.distributed import DistBackendError

from ... import errors


class RoundelError(errors.RoundelError, DistBackendError):
    pass


class MismatchError(errors.MismatchError, DistBackendError):
    pass


class DeadlockError(errors.DeadlockError, DistBackendError):
    pass


class RankFailedError(errors.RankFailedError, DistBackendError):
    pass


class TimeoutError(builtins.TimeoutError, DistBackendError):
    pass


FAILURES = (errors.RoundelError, builtins.TimeoutError)
_TWINS: dict[type[BaseException], type[Exception]] = {
    twin.__bases__[0]: twin
    for twin in (RoundelError, MismatchError, DeadlockError, RankFailedError, TimeoutError)
}


def for_torch(error: BaseException) -> BaseException:
    twin = _TWINS.get(type(error))
    return twin(*error.args) if twin else error


def translate(error: BaseException, request: object) -> BaseException:
    return for_torch(error)
