"""Which algorithm runs: the cost model and the tuning file."""
