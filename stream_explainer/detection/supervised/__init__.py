"""The default supervised detector."""
