"""Keeping every number in a model from resting on fewer than ten people."""
