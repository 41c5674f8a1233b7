"""Expressions that are fit to train on: named by a known class, and checked by a listener."""
