"""Word-overlap scores. `scoring` computes them; `modules` offers them to `evaluate`."""
