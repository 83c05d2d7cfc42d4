"""Scheduler jobs: their ids, and the int64 codes that represent them in arrays."""
