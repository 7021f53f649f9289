"""Splits, scores, significance tests and the conversion study."""
