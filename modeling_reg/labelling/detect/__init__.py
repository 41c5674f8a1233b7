"""Boxes for photographs that have none, from an object detector on the Hub."""
