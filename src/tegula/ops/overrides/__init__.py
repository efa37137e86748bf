"""Implementations for one vendor or architecture. Importing a module registers them."""

from tegula.ops.overrides import hopper, mthreads  # noqa: F401
