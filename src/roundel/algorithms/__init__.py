"""What each collective must deliver, and the catalogue of algorithms that deliver it."""

from .definition import Algorithm, algorithm
from .registry import catalog, is_builtin

__all__ = ["Algorithm", "algorithm", "catalog", "is_builtin"]
