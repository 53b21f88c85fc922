"""Fits a target to measurements of a real chip: ``table`` reads them, and ``fit`` does the rest."""
