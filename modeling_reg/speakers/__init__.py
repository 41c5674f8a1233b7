"""Whatever can look at a box, say words and give their probabilities. A folder for each family."""
