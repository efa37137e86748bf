"""Which threads a wave holds, and sets of them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tegula.simulator.arithmetic.operation import Array

WARP = 32
WARPGROUP = 128
Triple = tuple[int, int, int]
Index = TypeVar("Index", int, Array)


@dataclass(frozen=True, slots=True)
class Shape:
    """The dimensions of a launch."""

    grid: Triple
    block: Triple
    cluster: Triple
    shared_bytes: int
    """Static and dynamic together."""
    dynamic_shared_bytes: int
    registers: int
    """How many each thread starts with, or 0 if the kernel leaves that to the assembler."""


def unravel(index: Index, sizes: Triple, axis: int) -> Index:
    """Return one of x, y and z, of which x varies fastest."""
    return index // math.prod(sizes[:axis]) % sizes[axis]


class Geometry:
    """The threads of some consecutive clusters, numbered from 0. Each block is padded to whole warps."""

    def __init__(self, shape: Shape, first_cluster: int, clusters: int) -> None:
        self.shape = shape
        self.first_cluster = first_cluster
        self.cluster_blocks = math.prod(shape.cluster)
        self.blocks = clusters * self.cluster_blocks
        self.block_warps = -(-math.prod(shape.block) // WARP)
        self.block_threads = self.block_warps * WARP
        self.cluster_warps = self.cluster_blocks * self.block_warps
        self.warps = self.blocks * self.block_warps
        self.size = self.warps * WARP
        self.threads = np.arange(self.size)
        self.block, self.in_block = np.divmod(self.threads, self.block_threads)
        """For each thread, its block among the wave's, and its place in that."""

    @property
    def rank(self) -> Array:
        """Each thread's block within its cluster."""
        return self.block % self.cluster_blocks

    @property
    def cluster_counts(self) -> Triple:
        x, y, z = (blocks // size for blocks, size in zip(self.shape.grid, self.shape.cluster))
        return x, y, z

    def cluster_id(self, axis: int, block: Index) -> Index:
        return unravel(self.first_cluster + block // self.cluster_blocks, self.cluster_counts, axis)

    def block_id(self, axis: int, block: Index) -> Index:
        within = unravel(block % self.cluster_blocks, self.shape.cluster, axis)
        return self.cluster_id(axis, block) * self.shape.cluster[axis] + within

    def block_coordinates(self, thread: int) -> tuple[int, ...]:
        return tuple(self.block_id(axis, int(thread) // self.block_threads) for axis in range(3))

    def name_thread(self, thread: int) -> str:
        return f"thread {self.in_block[thread]} of block {self.block_coordinates(thread)}"

    def name_warps(self, threads: Array) -> str:
        """Describe the warps of the first block that has any of `threads`."""
        blocks = self.block[threads]
        warps = sorted(set((self.in_block[threads[blocks == blocks[0]]] // WARP).tolist()))
        others = len(set(blocks.tolist())) - 1
        names = f"warp{'s' * (len(warps) > 1)} {', '.join(map(str, warps))}"
        return f"{names} of block {self.block_coordinates(threads[0])}" + f" (and of {others} more)" * (others > 0)


class Lanes:
    """A non-empty set of a wave's threads."""

    __slots__ = ("_threads", "_warps", "count", "everyone", "mask")

    def __init__(self, mask: Array, count: int | None = None) -> None:
        self.mask = mask
        self.count = count or int(np.count_nonzero(mask))
        self.everyone = self.count == len(mask)
        self._threads: Array | None = None
        self._warps: Array | None = None

    @property
    def threads(self) -> Array:
        if self._threads is None:
            self._threads = self.mask.nonzero()[0]
        return self._threads

    @property
    def warps(self) -> Array:
        """The warps that have a thread in the set."""
        if self._warps is None:
            self._warps = np.flatnonzero(self.mask.reshape(-1, WARP).any(axis=1))
        return self._warps

    def where(self, condition: Array) -> Lanes | None:
        mask = condition if self.everyone else condition & self.mask
        count = int(np.count_nonzero(mask))
        return self if count == self.count else Lanes(mask, count) if count else None

    def pick(self, values: Array) -> Array:
        """From one value per thread of the wave, take those of the set."""
        return values if self.everyone else values[self.threads]

    def spread(self, values: Array) -> Array:
        """Undo `pick`; other threads get zeros."""
        if self.everyone:
            return values
        spread = np.zeros((len(self.mask), *values.shape[1:]), values.dtype)
        spread[self.threads] = values
        return spread
