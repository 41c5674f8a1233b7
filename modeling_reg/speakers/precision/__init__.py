"""Faster arithmetic for the costly networks, and whether a machine gains by it."""
