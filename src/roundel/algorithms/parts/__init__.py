"""What several algorithms share: trees, patterns of exchange and the placement of ranks."""
