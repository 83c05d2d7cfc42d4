"""`stream-explainer text`."""
