"""Known-answer tasks: whether a method points to the object that a word names."""
