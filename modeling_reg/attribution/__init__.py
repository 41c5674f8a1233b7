"""How much of each word came from each partition: one file per method."""
