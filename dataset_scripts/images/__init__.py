"""Finding the images that a source names, and checking them."""
