"""Roundel's version. Every folder may import this file."""

__version__ = "0.2.0"
