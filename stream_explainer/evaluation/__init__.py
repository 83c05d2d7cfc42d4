"""Evaluation of a model: its detections and the quality of its explanations."""
