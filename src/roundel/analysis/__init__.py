"""Verify, simulate, draw and export schedules."""
