"""Finds the layers of a graph and the values to round between them, and rewrites what a chip lacks."""
