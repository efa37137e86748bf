"""The loop IR: the tile IR cut down to scalars and machine vectors, with explicit buffers and a few more ops.

A vector is a one-dimensional tile. Loops count in `i64` and never overflow. `Load`, `Store` and the atomics are scalar.
"""
