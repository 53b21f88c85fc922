"""Fits a target to measurements of a real chip: ``table`` and ``headings`` read them, and ``fit`` does the rest."""
