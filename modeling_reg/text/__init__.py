"""Tokens, words and English word lists."""
