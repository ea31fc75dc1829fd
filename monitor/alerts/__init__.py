"""Baselines, and the rule that holds a model to them."""
