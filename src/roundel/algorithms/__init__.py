"""What each collective must deliver, and the catalogue of algorithms that deliver it."""

from .definition import Algorithm, algorithm

__all__ = ["Algorithm", "algorithm"]
