"""Counterfactual search algorithms."""
