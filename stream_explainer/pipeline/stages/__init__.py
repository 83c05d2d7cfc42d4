"""The stages of the pipeline, one to a module. pipeline.py puts them in order."""
