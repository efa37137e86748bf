"""A simulator of NVIDIA's sm_90 that runs PTX on host memory and finds the faults that a GPU hides."""

from tegula.simulator.context import count, skip_checks
from tegula.simulator.counters import Counters, LineCounts
from tegula.simulator.decoding.special_registers import MULTIPROCESSORS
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
from tegula.simulator.program import Program
from tegula.simulator.tensor_map import TensorMap

__all__ = [
    "MULTIPROCESSORS",
    "AsyncHazardError",
    "Checks",
    "Counters",
    "DeadlockError",
    "InvalidProgramError",
    "LineCounts",
    "MisalignedError",
    "OutOfBoundsError",
    "Place",
    "Program",
    "ProxyFenceError",
    "RaceError",
    "Region",
    "SimulationError",
    "TensorMap",
    "TrapError",
    "UninitializedError",
    "UnsupportedError",
    "count",
    "skip_checks",
]
