"""Ways to choose the words, and the listener that judges them."""
