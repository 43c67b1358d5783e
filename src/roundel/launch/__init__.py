"""Start ranks, or join those that another launcher started."""
