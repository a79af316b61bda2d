"""Benchmarks of this project beside its peers. See `python -m benchmarks --help`."""
