"""Workloads timed beside PyTorch and stock Triton. Run `python -m benchmarks --help`."""
