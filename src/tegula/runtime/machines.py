"""The sizes of a machine, from which libraries choose their tiles and grids."""

from __future__ import annotations

from tegula import settings
from tegula.backends.cuda.host import driver
from tegula.backends.cuda.host.driver import Attribute
from tegula.runtime import targets
from tegula.runtime.arrays import HOST

_ATTRIBUTES = {
    "max_shared_mem": Attribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
    "max_num_regs": Attribute.MAX_REGISTERS_PER_BLOCK,
    "multiprocessor_count": Attribute.MULTIPROCESSOR_COUNT,
    "warpSize": Attribute.WARP_SIZE,
    "sm_clock_rate": Attribute.CLOCK_RATE,
    "mem_clock_rate": Attribute.MEMORY_CLOCK_RATE,
    "mem_bus_width": Attribute.GLOBAL_MEMORY_BUS_WIDTH,
}
_HOPPER_SHARED_BYTES = 227 * 1024


def properties(device: int) -> dict[str, int]:
    """A host has no shared memory to run out of. It reports Hopper's, for which libraries pick their larger tiles."""
    if device != HOST:
        return {name: driver.attribute(device, attribute) for name, attribute in _ATTRIBUTES.items()}
    backend = targets.host_backend()
    return dict.fromkeys(_ATTRIBUTES, 0) | {
        "max_shared_mem": _HOPPER_SHARED_BYTES,
        "max_num_regs": 65536,
        "multiprocessor_count": getattr(backend, "multiprocessors", 0)
        or settings.num_threads()
        or settings.core_count(),
        "warpSize": backend.target.warp_size,
    }
