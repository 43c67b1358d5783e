"""Price schedules on a model of a machine."""
