"""Distractors and counterfactual searches."""
