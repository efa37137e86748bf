"""Follows values loaded from shared memory that nothing wrote, and raises where one has an effect.

Loading such a value is no fault: a pipelined loop fetches beyond its last step, and a mask may hide part of a tile.
"""

from __future__ import annotations

import numpy as np

from tegula.simulator.arithmetic import NAMES
from tegula.simulator.arithmetic.operation import Array
from tegula.simulator.errors import UninitializedError
from tegula.simulator.machine.step import Registers, Step
from tegula.simulator.machine.threads import WARP, Geometry, Lanes

_PER_THREAD = frozenset({*NAMES, "mov", "cvta", "mapa"})
_PER_WARP = frozenset({"vote", "redux", "match", "mma", "movmatrix"})


class Undefined:
    """An origin is a positive number that stands for the load that fetched an undefined value."""

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        self.origins: dict[int, Array] = {}
        """For the registers that are undefined in some thread, each thread's origin or 0."""
        self._loads: list[tuple[Step, str]] = []

    def new_origin(self, step: Step, place: str) -> int:
        self._loads.append((step, place))
        return len(self._loads)

    def of(self, slots: list[int]) -> Array:
        found = [self.origins[slot] for slot in slots if slot in self.origins]
        return np.max(found, axis=0) if found else np.zeros(self.geometry.size, np.int32)

    def assign(self, slot: int, origins: Array, lanes: Lanes) -> None:
        origins = np.where(lanes.mask, origins, self.origins.pop(slot, 0))
        if origins.any():
            self.origins[slot] = origins

    def refuse(self, origins: Array, threads: Array) -> None:
        """Raise if any of `threads` has an origin."""
        if origins.any():
            element = int(origins.astype(bool).argmax())
            step, place = self._loads[origins[element] - 1]
            raise UninitializedError(
                f"{self.geometry.name_thread(threads[element])} uses a value from {place}, which nothing wrote",
                [("it is loaded at", step.place)],
            )

    def check_guard(self, step: Step, lanes: Lanes) -> None:
        self.refuse(lanes.pick(self.of(step.guard_reads)), lanes.threads)

    def follow(self, step: Step, registers: Registers, lanes: Lanes) -> None:
        """Before a step runs, pass its operands' origins to its results, or raise if it has other effects."""
        name = step.instruction.name
        if step.follow is not None:
            step.follow(self, registers, lanes)
            return
        origins = self.of(step.reads)
        if name in _PER_WARP:
            origins = (origins * lanes.mask).reshape(-1, WARP).max(axis=1).repeat(WARP)
        elif name not in _PER_THREAD:
            self.refuse(lanes.pick(origins), lanes.threads)
        for slot in step.writes:
            self.assign(slot, origins, lanes)
