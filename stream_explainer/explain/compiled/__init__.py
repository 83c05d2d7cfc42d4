"""The counterfactual search compiled with Numba."""
