"""Errors that Triton's clients catch by name, and that nothing here raises."""

from tegula.errors import TritonError


class PTXASError(TritonError):
    """In Triton, a failure of NVIDIA's assembler. Here that is an `InternalError`, or `OutOfResources`."""
