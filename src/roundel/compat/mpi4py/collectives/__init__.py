"""Collectives and their operators."""
