"""Finding, loading and saving the paper's models: ours, the bundled one, the authors'."""
