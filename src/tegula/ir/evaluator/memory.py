"""The caller's own memory, read and written through tiles of addresses."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tegula.ir.evaluator.conversion import Array

Region = tuple[str, int, int, bool]  # A name, an address, a size in bytes, and whether it may be written.

_AnySpan = ctypes.c_char * (1 << 60)


class Fault(Exception):
    """A mistake of the running kernel. The evaluator adds where it happened."""


class Memory:
    """Every access must lie within a region, unless `is_open`: pointers made of numbers may go anywhere."""

    def __init__(self, regions: Iterable[Region], is_open: bool = False) -> None:
        self.regions = list(regions)
        self.is_open = is_open
        self.version = 0  # Grows whenever memory may have changed.

    def read(self, addresses: Array, dtype: np.dtype[Any]) -> Array:
        """The elements at a row of addresses."""
        window, places = self._window(addresses, dtype.itemsize, "load")
        return window[places].view(dtype)

    def write(self, addresses: Array, values: Array) -> None:
        window, places = self._window(addresses, values.dtype.itemsize, "store")
        bits = values.view(window.dtype)
        self.version += bool((window[places] != bits).any())
        window[places] = bits

    def update(self, addresses: Array, dtype: np.dtype[Any], change: Callable[[Array, Array], Array]) -> Array:
        """Replace each element by `change(old, lanes)`, and give the old ones. Lanes that share one take turns."""
        found = np.zeros(addresses.shape, dtype)
        waiting = np.arange(addresses.size)
        while waiting.size:
            firsts = np.unique(addresses[waiting], return_index=True)[1]
            lanes = waiting[firsts]
            found[lanes] = self.read(addresses[lanes], dtype)
            self.write(addresses[lanes], change(found[lanes], lanes))
            waiting = np.delete(waiting, firsts)
        return found

    def _window(self, addresses: Array, size: int, action: str) -> tuple[Array, Array]:
        """An array with an element of `size` bytes at every byte that the addresses span, and their places in it."""
        if not addresses.size:
            return np.empty(0, f"u{size}"), addresses
        low, high = int(addresses.min()), int(addresses.max())
        usable = [(at, at + length - size) for _, at, length, writable in self.regions if writable or action == "load"]
        if not any(first <= low and high <= last for first, last in usable):
            outside = np.ones(addresses.shape, bool)
            for first, last in usable:
                outside &= (addresses < first) | (addresses > last)
            if outside.any() and not (self.is_open and low > 0):
                raise Fault(self._describe(int(addresses[outside][0]), size, action))
        span: Any = _AnySpan.from_address(low)
        window = np.ndarray((high - low + 1,), f"u{size}", span, strides=(1,))
        return window, addresses - low

    def _describe(self, address: int, size: int, action: str) -> str:
        if not self.regions:
            return f"out-of-bounds {action} at the address {address:#x}"
        name, start, length, _ = min(self.regions, key=lambda r: max(r[1] - address, address + size - r[1] - r[2]))
        if 0 <= address - start <= length - size:
            return f"store to `{name}`, which is read-only"
        return f"out-of-bounds {action}: element {(address - start) // size} of `{name}`, which has {length // size}"
