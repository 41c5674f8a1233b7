"""From a place to its records: a file for each format."""
