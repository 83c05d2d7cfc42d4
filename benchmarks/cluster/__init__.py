"""A simulated cluster on a real broker. `python -m benchmarks.cluster --help` lists the benchmarks."""
