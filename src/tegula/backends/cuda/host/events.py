"""Times work on a GPU with events."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import byref, c_float, c_uint64, c_void_p

from tegula.backends.cuda.host import driver

_FLUSH_BYTES = 256 << 20  # Several times any L2 cache. Writing it also keeps the GPU busy while the host launches.


def time_calls(
    call: Callable[[], object], count: int, before: Callable[[], object] | None, device: int, stream: int
) -> list[float]:
    """The GPU's milliseconds for each of `count` calls, each from a cold L2 cache."""
    if not count:
        return []
    with driver.OnDevice(device), ExitStack() as cleanup:
        flush = _flusher(stream, cleanup)
        events = [driver.ask("cuEventCreate", 0, kind=c_void_p) for _ in range(2 * count)]
        cleanup.callback(lambda: [driver.function("cuEventDestroy_v2")(c_void_p(event)) for event in events])
        for start, end in zip(events[::2], events[1::2]):
            if before:
                before()
            flush()
            driver.call("cuEventRecord", start, stream)
            call()
            driver.call("cuEventRecord", end, stream)
        driver.call("cuCtxSynchronize", doing="in the work that was being timed")
        return [_elapsed(start, end) for start, end in zip(events[::2], events[1::2])]


def _flusher(stream: int, cleanup: ExitStack) -> Callable[[], None]:
    address = c_uint64()
    if driver.function("cuMemAlloc_v2")(byref(address), ctypes.c_size_t(_FLUSH_BYTES)):
        return lambda: None  # With the memory full, warm timings are better than none.
    cleanup.callback(driver.function("cuMemFree_v2"), address)
    return lambda: driver.call("cuMemsetD8Async", address, 0, _FLUSH_BYTES, stream)


def _elapsed(start: int, end: int) -> float:
    milliseconds = c_float()
    driver.call("cuEventElapsedTime", byref(milliseconds), c_void_p(start), c_void_p(end))
    return milliseconds.value
