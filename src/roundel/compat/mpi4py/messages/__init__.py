"""Point-to-point messages, and requests."""
