"""A simulator of NVIDIA's sm_90 that runs PTX on host memory and finds the faults that a GPU hides."""

from tegula.simulator.counters import Counters, LineCounts
from tegula.simulator.errors import (
    AsyncHazardError,
    DeadlockError,
    InvalidProgramError,
    MisalignedError,
    OutOfBoundsError,
    Place,
    ProxyFenceError,
    RaceError,
    SimulationError,
    TrapError,
    UninitializedError,
    UnsupportedError,
)
from tegula.simulator.options import Checks, Region
from tegula.simulator.tensor_map import TensorMap

__all__ = [
    "AsyncHazardError",
    "Checks",
    "Counters",
    "DeadlockError",
    "InvalidProgramError",
    "LineCounts",
    "MisalignedError",
    "OutOfBoundsError",
    "Place",
    "ProxyFenceError",
    "RaceError",
    "Region",
    "SimulationError",
    "TensorMap",
    "TrapError",
    "UninitializedError",
    "UnsupportedError",
]
