"""Word-overlap scores as local `evaluate` modules."""
