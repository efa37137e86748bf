"""Everyday kernels in plain Triton, written as GPU users write them."""
