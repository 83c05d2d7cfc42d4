"""Unsupervised detection by the healthy range of each metric."""
