"""Loads and stores in each state space, and in the generic one, which has a window on each."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tegula.simulator.arithmetic.operation import Array
from tegula.simulator.checks.races import Access
from tegula.simulator.checks.traffic import count_global, count_shared
from tegula.simulator.errors import OutOfBoundsError
from tegula.simulator.machine.global_memory import UNITS, Namer, check_alignment
from tegula.simulator.machine.shared_memory import NEVER_WRITTEN
from tegula.simulator.machine.wave import Wave

_WINDOW_SHIFT = 60
WINDOWS = {"shared": 1 << _WINDOW_SHIFT, "local": 2 << _WINDOW_SHIFT}
"""Generic addresses of these spaces start here, far above the host's own."""
SPACES = {
    **dict.fromkeys(("global", "const", "param", "param::entry", "param::func"), "global"),
    **{"shared": "shared", "shared::cta": "shared", "shared::cluster": "cluster", "local": "local", "": "generic"},
}
"""The memory behind each modifier. `cluster` is shared memory whose addresses may name another block."""


def space_of(addresses: Array) -> Array:
    """Return the window that each generic address is in, or 0."""
    window = addresses >> _WINDOW_SHIFT << _WINDOW_SHIFT
    return window * ((window == WINDOWS["shared"]) | (window == WINDOWS["local"]))


def resolve(space: str, addresses: Array, access: Access) -> Iterator[tuple[str, Array | slice, Array, Access]]:
    """Split an access by the space that its addresses are in; yield that, which they are, and their part of it."""
    if space != "generic":
        yield space, slice(None), addresses, access
        return
    windows = space_of(addresses)
    for name, window in (("global", 0), ("cluster", WINDOWS["shared"]), ("local", WINDOWS["local"])):
        if (which := windows == window).any():
            yield name, which, addresses[which] - window, access._replace(threads=access.threads[which])


def who(wave: Wave, access: Access) -> Namer:
    return lambda element: wave.geometry.name_thread(access.threads[element])


def _local_places(wave: Wave, addresses: Array, size: int, access: Access) -> tuple[Array, Array]:
    check_alignment(addresses, size, "local", who(wave, access), wave.launch.checks)
    if (outside := (addresses < 0) | (addresses + size > wave.local.shape[1])).any():
        element = int(outside.argmax())
        raise OutOfBoundsError(
            f"{who(wave, access)(element)} accesses {size} bytes at byte {addresses[element]} of its local memory, "
            f"which is out of bounds: it has {wave.local.shape[1]} bytes"
        )
    return access.threads[:, None], addresses[:, None] + np.arange(size)


def locate_shared(wave: Wave, addresses: Array, size: int, access: Access, cluster: bool = False) -> Array:
    """Return the indices of threads' own accesses to shared memory, and count their bank conflicts."""
    indices = wave.shared.locate(addresses, size, access.threads, cluster)
    if wave.launch.counters is not None:
        count_shared(wave.launch.counters, access.step, access.threads, indices, size)
    return indices


def note_shared_read(wave: Wave, indices: Array, size: int, access: Access) -> Array | None:
    """Check a read. If some of it is undefined, return origins, a row per element and a column per cell."""
    origins = wave.shared.note_read(indices, size, access)
    if origins is not None and (unwritten := origins == NEVER_WRITTEN).any():
        byte = indices[unwritten.any(axis=1).argmax()] % wave.shared.stride
        origins[unwritten] = wave.undefined.new_origin(access.step, f"shared memory at or after byte {byte}")
    return origins


def read_defined(wave: Wave, indices: Array, size: int, access: Access) -> Array:
    """Read shared memory for a use that cannot be followed further, so that all of it must be defined."""
    if (origins := note_shared_read(wave, indices, size, access)) is not None:
        wave.undefined.refuse(origins.max(axis=1), access.threads)
    return wave.shared.peek(indices, size)


def count_global_access(wave: Wave, addresses: Array, size: int, access: Access) -> None:
    if wave.launch.counters is not None:
        count_global(wave.launch.counters, access.step, access.threads, addresses, size)


def load(wave: Wave, space: str, addresses: Array, size: int, access: Access) -> tuple[Array, Array | None]:
    """Return a unit of `size` bytes per address, and what `note_shared_read` does."""
    if space == "global":
        count_global_access(wave, addresses, size, access)
        return wave.launch.memory.load(addresses, size, who(wave, access)), None
    if space == "local":
        return wave.local[_local_places(wave, addresses, size, access)].view(UNITS[size]).ravel(), None
    if space == "generic":
        values, origins = np.empty(len(addresses), UNITS[size]), np.zeros((len(addresses), 1), np.int32)
        for name, which, part, its_access in resolve(space, addresses, access):
            values[which], found = load(wave, name, part, size, its_access)
            origins[which] = 0 if found is None else found.max(axis=1, keepdims=True)
        return values, origins if origins.any() else None
    indices = locate_shared(wave, addresses, size, access, space == "cluster")
    return wave.shared.peek(indices, size), note_shared_read(wave, indices, size, access)


def store(
    wave: Wave, space: str, addresses: Array, values: Array, access: Access, origins: Array | None = None
) -> None:
    """Store a unit per address. `origins`, a row per address, marks undefined parts: only shared memory takes those."""
    size = values.itemsize
    if space == "generic":
        for name, which, part, its_access in resolve(space, addresses, access):
            store(wave, name, part, values[which], its_access, None if origins is None else origins[which])
    elif space in ("shared", "cluster"):
        indices = locate_shared(wave, addresses, size, access, space == "cluster")
        wave.shared.store(indices, values, access)
        if origins is not None:
            cells = wave.shared.cells(indices, size)
            wave.shared.undefined[cells] = regroup(origins, cells.shape[1])
    else:
        if origins is not None:
            wave.undefined.refuse(origins.max(axis=1), access.threads)
        if space == "local":
            wave.local[_local_places(wave, addresses, size, access)] = values.view(np.uint8).reshape(-1, size)
        else:
            count_global_access(wave, addresses, size, access)
            wave.launch.memory.store(addresses, values, who(wave, access))


def regroup(origins: Array, parts: int) -> Array:
    """Give rows of origins `parts` columns that cover the same bytes."""
    if parts >= origins.shape[1]:
        return origins.repeat(parts // origins.shape[1], axis=1)
    return origins.reshape(len(origins), parts, -1).max(axis=2)
