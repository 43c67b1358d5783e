"""Communicators, calls, requests, arrays, operators and the choice of algorithm."""
