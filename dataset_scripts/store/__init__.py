"""What is kept on disk: outputs, the cache, and the rows that a source gave."""
