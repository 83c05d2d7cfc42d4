"""Asynchronous delivery to HTTP servers, shared by the sinks."""
