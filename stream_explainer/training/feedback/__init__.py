"""Operator feedback on incidents."""
