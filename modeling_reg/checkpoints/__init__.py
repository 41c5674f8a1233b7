"""Where models come from: presets, the bundled model, the authors' files."""
