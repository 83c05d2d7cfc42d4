"""Fitted estimators as plain arrays, in the form that the compiled search reads."""
