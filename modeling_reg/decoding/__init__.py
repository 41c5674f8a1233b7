"""Choosing words, for any speaker."""
