"""Timings of skshap beside its peers. Run `python -m benchmarks --help`."""
