"""The generic operators, but for those of neural networks. Importing a module registers them."""

from tegula.ops.library import arithmetic, factories, functions, movement, random, reductions, scans, sorting

__all__ = ["arithmetic", "factories", "functions", "movement", "random", "reductions", "scans", "sorting"]
