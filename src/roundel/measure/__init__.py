"""Timing, for `roundel bench`, `roundel tune` and the benchmarks.

A *cell* is one collective at one size. A *contender* is one library's way to run a cell, and a
*batch* is a number of calls in a row by one contender. Ranks import neither Rich nor matplotlib:
only the process that prints loads those.
"""
