"""Show schedules: as pictures, as words and as GOAL."""
