"""Training data from photographs: detect boxes, verify expressions, review and export them."""
