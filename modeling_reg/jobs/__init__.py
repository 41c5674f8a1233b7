"""A whole dataset through a speaker or a listener."""
