"""Referring expressions, with each word traced to the partitions of the model's input."""

__version__ = "0.1.0"
