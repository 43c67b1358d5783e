"""The communicator classes, and the calls that make communicators."""
