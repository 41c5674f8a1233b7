"""Tokens, English word lists, nouns and phrases."""
