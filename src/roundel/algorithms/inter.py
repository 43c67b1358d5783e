"""Algorithms between two groups."""
