"""Plumbing that every package may use: errors, options, Hub access, files, images and boxes."""
