"""The shared memory of a wave's blocks, in one array. A byte's place in that array is its index."""

from __future__ import annotations

import numpy as np

from tegula.simulator.arithmetic.operation import Array
from tegula.simulator.checks.clocks import Clocks
from tegula.simulator.checks.races import Access, History
from tegula.simulator.errors import OutOfBoundsError, RaceError
from tegula.simulator.machine.global_memory import UNITS, Namer, check_alignment, each_byte
from tegula.simulator.machine.threads import Geometry
from tegula.simulator.options import Checks

FIRST_ADDRESS = 1024
"""As on the H100, which reserves a block's first kilobyte."""
RANK_SHIFT = 24
"""An address holds, above these bits, the rank in the cluster of the block that it belongs to."""
POISON = 0xFF
"""Fresh memory is NaN in every floating-point format."""
NEVER_WRITTEN = -1


def swizzle(indices: Array, width: int) -> Array:
    """Permute the 16-byte chunks of each 128-byte line: with width 128, chunk 2 of line 3 moves to chunk 2 ^ 3."""
    return indices ^ (indices >> 3 & width - 16) if width else indices


class SharedMemory:
    def __init__(self, geometry: Geometry, clocks: Clocks, checks: Checks, cell_bytes: int) -> None:
        self.geometry, self.checks = geometry, checks
        self.size = geometry.shape.shared_bytes
        # Swizzles repeat every 1,024 bytes, so they act on indices as on addresses. A spare line takes stray accesses.
        self.stride = -(-(self.size + 16 * (not checks.bounds)) // 1024) * 1024
        self.bytes = np.full(geometry.blocks * self.stride, POISON, np.uint8)
        self._cell_bytes = cell_bytes
        tracked = checks.races or checks.proxy_fences or checks.async_waits
        self.history = History(geometry, clocks, checks, self.stride // cell_bytes, cell_bytes) if tracked else None
        self.undefined = np.full(len(self.bytes) // cell_bytes, NEVER_WRITTEN if checks.uninitialized else 0, np.int32)
        """For each cell 0, `NEVER_WRITTEN`, or the origin of the undefined value that was stored there."""

    def _who(self, threads: Array) -> Namer:
        return lambda element: self.geometry.name_thread(threads[element])

    def locate(self, addresses: Array, size: int, threads: Array, cluster: bool = False, align: int = 0) -> Array:
        """Return the indices of accesses of `size` bytes. Only `cluster` addresses may name another block."""
        geometry, who = self.geometry, self._who(threads)
        check_alignment(addresses, align or size, "shared", who, self.checks)
        blocks, offsets = geometry.block.take(threads), addresses - FIRST_ADDRESS
        if geometry.cluster_blocks > 1:
            own = blocks % geometry.cluster_blocks
            ranks = np.clip(addresses >> RANK_SHIFT, 0, geometry.cluster_blocks - 1) if cluster else own
            blocks = blocks - own + ranks
            offsets = np.where(addresses >> RANK_SHIFT == ranks, offsets - (ranks << RANK_SHIFT), offsets)
        if int(offsets.view(np.uint64).max()) + size > self.size:
            outside = (offsets < 0) | (offsets + size > self.size)
            if self.checks.bounds or size > 16:
                element = int(outside.argmax())
                raise OutOfBoundsError(
                    f"{who(element)} accesses {size} bytes at byte {offsets[element]} of shared memory, "
                    f"which is out of bounds: the block has {self.size} bytes"
                )
            offsets = np.where(outside, self.stride - 16, offsets)
        return blocks * self.stride + offsets

    def cells(self, indices: Array, size: int) -> Array:
        first = (indices // self._cell_bytes)[:, None]
        return first if size <= self._cell_bytes else first + np.arange(size // self._cell_bytes)

    def peek(self, indices: Array, size: int) -> Array:
        """Read with no checks."""
        if not self.checks.alignment:
            return self.bytes.take(each_byte(indices, size)).view(UNITS[size])
        return self.bytes.view(UNITS[size]).take(indices // size)

    def poke(self, indices: Array, values: Array) -> None:
        """Write with no checks."""
        if not self.checks.alignment:
            self.bytes[each_byte(indices, values.itemsize)] = np.ascontiguousarray(values).view(np.uint8)
        else:
            self.bytes.view(values.dtype)[indices // values.itemsize] = values

    def note_read(self, indices: Array, size: int, access: Access) -> Array | None:
        """Check and record a read. If some of it is undefined, return the rows of `undefined` for its elements."""
        cells = self.cells(indices, size)
        if self.history:
            self.history.read(access, cells)
        undefined = self.undefined.take(cells)
        return undefined if np.count_nonzero(undefined) else None

    def note_write(self, indices: Array, size: int, access: Access, changed: Array | None = None) -> None:
        """Check and record a write, whose data may arrive later."""
        cells = self.cells(indices, size)
        if self.history:
            self.history.write(access, cells, changed)
        self.undefined[cells] = 0

    def store(self, indices: Array, values: Array, access: Access) -> None:
        size = values.itemsize
        self.note_write(indices, size, access, _differ(self.peek(indices, size), values))
        self.poke(indices, values)
        if self.checks.races and not access.atomic and (lost := _differ(self.peek(indices, size), values)).any():
            loser = int(lost.argmax())
            winner, who = int(np.flatnonzero(indices == indices[loser])[-1]), self._who(access.threads)
            raise RaceError(
                f"race: {who(loser)} and {who(winner)} write different values to "
                f"byte {indices[loser] % self.stride} of shared memory",
                [("the other access is at", access.step.place)],
            )


def _differ(first: Array, second: Array) -> Array:
    if first.itemsize < 16:
        return first != second
    return (first.view(np.uint64) != second.view(np.uint64)).view(np.uint16) != 0
