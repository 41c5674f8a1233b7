"""A listener on a text-image embedding, with a small trained head."""
