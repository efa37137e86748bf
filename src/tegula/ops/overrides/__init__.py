"""Implementations for one vendor or architecture. Importing a module registers them."""
