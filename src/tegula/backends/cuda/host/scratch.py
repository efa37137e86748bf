"""Global memory that lasts for one launch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from ctypes import c_uint64
from typing import Any

from tegula.backends.cuda.host import driver
from tegula.errors import LaunchError

ALIGNMENT = 128

allocator: ContextVar[Callable[[int, int, int | None], Any] | None] = ContextVar("allocator", default=None)


@contextmanager
def borrowed(size: int, stream: int) -> Iterator[int]:
    """An address that stays good for the work put on `stream` inside the block."""
    if allocate := allocator.get():
        buffer = allocate(size, ALIGNMENT, stream)
        if buffer.data_ptr() % ALIGNMENT:
            raise LaunchError(f"the function given to set_allocator must align its memory to {ALIGNMENT} bytes")
        yield buffer.data_ptr()
        return
    address = driver.ask("cuMemAllocAsync", size, stream, kind=c_uint64, doing=f"to allocate {size} bytes of scratch")
    try:
        yield address
    finally:
        driver.function("cuMemFreeAsync")(address, stream)
