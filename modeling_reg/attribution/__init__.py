"""What each word depended on, and where the model looked: one file per method."""
