"""The modifiers that order memory accesses or tune the caches, and what the ordering ones do."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tegula.simulator.arithmetic.operation import Array, Modifiers
from tegula.simulator.checks.races import Access
from tegula.simulator.machine.spaces import resolve
from tegula.simulator.machine.threads import WARP, Lanes
from tegula.simulator.machine.wave import Poll, Wave

SCOPES = ("cta", "cluster", "gpu", "sys")
SEMANTICS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "mmio")
_CACHE_OPERATORS = ("ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc")


def take_cache_hints(modifiers: Modifiers) -> None:
    modifiers.ignore([hint for hint in modifiers.left if hint in _CACHE_OPERATORS or hint.startswith(("L1::", "L2::"))])


def by_value(keys: Array) -> Iterator[tuple[int, Array]]:
    """Yield each distinct key, in order of appearance, with the mask of the elements that have it."""
    left = np.ones(len(keys), bool)
    while left[first := left.argmax()]:
        which = keys == keys[first]
        left &= ~which
        yield int(keys[first]), which


def warps_of(threads: Array) -> Array:
    """Return the distinct warps of ascending threads."""
    return np.bincount(threads // WARP).nonzero()[0]


def _flags(wave: Wave, space: str, addresses: Array, access: Access) -> Iterator[tuple[int, Array]]:
    """Yield each word of shared memory that the access touches, with the warps that touch it."""
    for name, _, part, its_access in resolve(space, addresses, access):
        if name in ("shared", "cluster"):
            indices = wave.shared.locate(part, 1, its_access.threads, name == "cluster")
            for index, which in by_value(indices):
                yield index, warps_of(its_access.threads[which])


@dataclass(frozen=True, slots=True)
class Ordering:
    """Strong accesses may race, and loops may wait on them.

    Through shared memory they also order warps, unless relaxed. Through global memory we let them order nothing:
    every warp of a block runs a tile's atomics, which would hide the races around them.
    """

    strong: bool
    acquires: bool = False
    releases: bool = False

    @classmethod
    def take(cls, modifiers: Modifiers) -> Ordering:
        semantics = modifiers.choice(SEMANTICS, "relaxed" if modifiers.name in ("atom", "red") else "weak")
        modifiers.ignore((*SCOPES, "relaxed"))
        acquires, releases = (semantics in (kind, "acq_rel", "volatile") for kind in ("acquire", "release"))
        return cls(semantics != "weak", acquires, releases)

    def observe(self, wave: Wave, space: str, addresses: Array, values: Array, access: Access, lanes: Lanes) -> None:
        subject = f"the value at {int(addresses[0]):#x}"
        wave.polls.append(Poll(access.step, lanes, addresses.tobytes() + values.tobytes(), subject))
        for index, warps in _flags(wave, space, addresses, access) if self.acquires else ():
            if index in wave.flag_clocks:
                wave.clocks.acquire(warps, wave.flag_clocks[index])

    def publish(self, wave: Wave, space: str, addresses: Array, access: Access) -> None:
        for index, warps in _flags(wave, space, addresses, access) if self.releases else ():
            wave.flag_clocks[index] = np.maximum(wave.clocks.release(warps), wave.flag_clocks.get(index, 0))
