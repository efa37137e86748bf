"""Global memory, which is the caller's own: regions of the host's memory at their real addresses."""

from __future__ import annotations

import bisect
import ctypes
import mmap
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from tegula.simulator.arithmetic.operation import Array
from tegula.simulator.errors import MisalignedError, OutOfBoundsError
from tegula.simulator.options import Checks, Region

UNITS = {size: np.dtype(f"u{size}" if size < 16 else "V16") for size in (1, 2, 4, 8, 16)}
"""Accesses of each size move one of these per thread."""
Namer = Callable[[int], str]
"""Names the thread behind each element of an access."""


def host_bytes(address: int, size: int) -> Array:
    return np.asarray(_Exported(address, size))


class _Exported:
    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1", "version": 3}


def _is_mapped(address: int) -> bool:
    """Ask the operating system to read the address, which fails where our own read would crash."""
    if not mmap.PAGESIZE <= address < 2**56:
        return False
    reader, writer = os.pipe()
    try:
        return os.write(writer, (ctypes.c_char * 1).from_address(address)) == 1
    except OSError:
        return False
    finally:
        os.close(reader)
        os.close(writer)


def check_alignment(addresses: Array, size: int, space: str, who: Namer, checks: Checks) -> bool:
    """Tell whether all addresses are multiples of `size`, or raise if they must be."""
    if size == 1 or not np.bitwise_or.reduce(addresses) & size - 1:
        return True
    if checks.alignment:
        culprit = int(np.argmax(addresses & size - 1 != 0))
        raise MisalignedError(
            f"{who(culprit)} accesses {space} memory at {int(addresses[culprit]):#x}, which is no multiple of {size}"
        )
    return False


def each_byte(addresses: Array, size: int) -> Array:
    return (addresses[:, None] + np.arange(size)).ravel()


class GlobalMemory:
    def __init__(self, regions: Iterable[Region], checks: Checks) -> None:
        self.checks = checks
        self._regions: list[Region] = []
        for region in sorted((region for region in regions if region.size), key=lambda region: region.address):
            last = self._regions[-1] if self._regions else None
            if last and region.address < last.address + last.size:
                size = max(last.size, region.address + region.size - last.address)
                self._regions[-1] = replace(last, size=size, writable=last.writable or region.writable)
            else:
                self._regions.append(region)
        self._starts = [region.address for region in self._regions]
        self._views: dict[tuple[int, int], Array] = {}

    def _find(self, first: int, end: int, writes: bool) -> Region | None:
        index = bisect.bisect_right(self._starts, first) - 1
        region = self._regions[index] if index >= 0 else None
        fits = region and end <= region.address + region.size and (region.writable or not writes)
        return region if fits else None

    def _view(self, region: Region, size: int) -> Array:
        """View a region as units, starting from the aligned address at or below its own."""
        key = region.address, size
        if key not in self._views:
            slack = region.address % size
            self._views[key] = host_bytes(region.address - slack, (region.size + slack) // size * size).view(
                UNITS[size]
            )
        return self._views[key]

    def _fault(self, first: int, end: int, writes: bool, who: str) -> OutOfBoundsError:
        what = f"{who} {'writes' if writes else 'reads'} {end - first} bytes at {first % 2**64:#x}"
        if region := self._find(first, end, writes=False):
            return OutOfBoundsError(f"{what}, in {region.name}, which is read-only")
        near = min(self._regions, key=lambda r: max(r.address - first, end - r.address - r.size), default=None)
        if near and abs(first - near.address) < near.size + 2**24:
            where = f"byte {first - near.address} of {near.name}, whose storage has {near.size} bytes"
            return OutOfBoundsError(f"{what}, which is out of bounds: {where}")
        hint = "if the kernel follows pointers to tensors that are not its arguments, turn off the bounds check"
        return OutOfBoundsError(f"{what}, which is out of bounds: no tensor of this launch is near", hint=hint)

    def _locate(
        self, addresses: Array, size: int, writes: bool, who: Namer
    ) -> Iterator[tuple[Array | slice, Array, Array]]:
        """Split aligned accesses by region; yield which they are, a view and their indices in it."""
        shift = size.bit_length() - 1
        if region := self._find(int(addresses.min()), int(addresses.max()) + size, writes):
            yield slice(None), self._view(region, size), (addresses >> shift) - (region.address >> shift)
            return
        left = np.ones(len(addresses), bool)
        while left.any():
            element = int(left.argmax())
            address = int(addresses[element])
            region = self._find(address, address + size, writes)
            if region is None and self.checks.bounds:
                raise self._fault(address, address + size, writes, who(element))
            page = address - address % mmap.PAGESIZE
            first, length = (region.address, region.size) if region else (page, mmap.PAGESIZE)
            inside = left & (addresses >= first) & (addresses - first <= length - size)
            left &= ~inside
            if region or (_is_mapped(page) and not (writes and self._find(address, address + size, False))):
                view = self._view(region, size) if region else host_bytes(page, length).view(UNITS[size])
                yield inside, view, (addresses[inside] >> shift) - (first >> shift)

    def load(self, addresses: Array, size: int, who: Namer) -> Array:
        if not check_alignment(addresses, size, "global", who, self.checks):
            return self.load(each_byte(addresses, size), 1, lambda byte: who(byte // size)).view(UNITS[size])
        values = np.zeros(len(addresses), UNITS[size])
        for which, view, indices in self._locate(addresses, size, False, who):
            values[which] = view.take(indices)
        return values

    def store(self, addresses: Array, values: Array, who: Namer) -> None:
        size = values.itemsize
        if not check_alignment(addresses, size, "global", who, self.checks):
            self.store(each_byte(addresses, size), values.view(np.uint8), lambda byte: who(byte // size))
            return
        for which, view, indices in list(self._locate(addresses, size, True, who)):  # Nothing is stored after a fault.
            view[indices] = values[which]

    def span(self, address: int, size: int, writes: bool, who: str) -> Array:
        """Return consecutive bytes, to read or change in place."""
        if self._find(address, address + size, writes) is None:
            if self.checks.bounds:
                raise self._fault(address, address + size, writes, who)
            if not all(map(_is_mapped, [*range(address, address + size, mmap.PAGESIZE), address + size - 1])):
                return np.zeros(size, np.uint8)
        return host_bytes(address, size)

    def string(self, address: int, who: str) -> str:
        """Read text that ends with a zero byte."""
        text = bytearray()
        while byte := int(self.span(address + len(text), 1, False, who)[0]):
            text.append(byte)
        return text.decode(errors="replace")
