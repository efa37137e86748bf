"""The global memory that kernels need besides their arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from ctypes import byref, c_int, c_size_t, c_uint64
from typing import Any

from tegula.backends.cuda.host import driver
from tegula.errors import LaunchError

ALIGNMENT = 128
ORIGIN_BYTES, ORIGIN_ALIGNMENT = 256 << 10, 1024
_RELAXED_CAPTURE = 2

allocator: ContextVar[Callable[[int, int, int | None], Any] | None] = ContextVar("allocator", default=None)


@functools.cache
def origin(context: int) -> int:
    """Memory in the current context that is never freed. It may be asked for while a graph is being captured."""
    mode = c_int(_RELAXED_CAPTURE)
    driver.call("cuThreadExchangeStreamCaptureMode", byref(mode))
    try:
        address = driver.ask("cuMemAlloc_v2", c_size_t(ORIGIN_BYTES + ORIGIN_ALIGNMENT), kind=c_uint64)
    finally:
        driver.call("cuThreadExchangeStreamCaptureMode", byref(mode))
    return address + -address % ORIGIN_ALIGNMENT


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
