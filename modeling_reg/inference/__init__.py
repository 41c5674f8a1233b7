"""A request in, a description out."""
