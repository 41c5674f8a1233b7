"""The paper's encoder-decoder as a speaker."""
