"""A whole dataset through the model."""
