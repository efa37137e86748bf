"""The caller's allocator, for the global scratch memory that some GPU kernels need."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tegula.backends.cuda.host import scratch

__all__ = ["set_allocator"]


class NullAllocator:
    """Triton's way to say that there is none."""


def set_allocator(allocator: Callable[[int, int, int | None], Any] | NullAllocator | None) -> None:
    """Get scratch memory from `allocator(size, alignment, stream)`, whose result has `data_ptr()`.

    This is optional: without one, tegula allocates from the driver in stream order.
    """
    scratch.allocator.set(None if isinstance(allocator, NullAllocator) else allocator)
