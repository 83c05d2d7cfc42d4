"""Evaluation results formatted as text, tables and HTML."""
