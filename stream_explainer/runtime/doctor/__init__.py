"""Checks of a deployment. They only read from the broker: they write no record and join no group."""
