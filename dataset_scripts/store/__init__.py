"""From records to referents on disk: staged, checked with their images, and built."""
