"""Every source of referents, read into one schema."""
