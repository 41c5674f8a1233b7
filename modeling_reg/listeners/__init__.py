"""Who judges whether an expression singles out its target. One interface, a file for each kind."""
