"""The ops by which programs work together: barriers among them, and their neighbours' buffers."""

from __future__ import annotations

import numpy as np

from tegula import ir
from tegula.ir.evaluator.conversion import Array
from tegula.ir.evaluator.memory import Fault
from tegula.ir.evaluator.state import Program, Task


def meet(op: ir.ClusterBarrier | ir.GridBarrier, program: Program) -> Task:
    group = program.cluster if isinstance(op, ir.ClusterBarrier) else program.launch
    complete = (group.arrivals // group.size + 1) * group.size
    group.arrivals += 1
    program.memory.version += 1
    while group.arrivals < complete:
        yield op


def find_neighbour(program: Program, rank: int) -> Program:
    if not 0 <= rank < program.cluster.size:
        raise Fault(f"a cluster of {program.cluster.size} has no program {rank}")
    return program.cluster.members[rank]


def move_addresses(addresses: Array, program: Program, neighbour: Program) -> Array:
    """The same places in another program's buffers. Masked lanes may point anywhere, so the nearest buffer counts."""
    pairs = [(own, neighbour.storage(op)) for op, own in list(program.buffers.items())]
    gaps = [np.maximum(own.ctypes.data - addresses, addresses - own.ctypes.data - own.size + 1) for own, _ in pairs]
    shifts = np.array([theirs.ctypes.data - own.ctypes.data for own, theirs in pairs], np.int64)
    return addresses + shifts[np.argmin(gaps, 0)]
