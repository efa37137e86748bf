"""The model of the core's time: rough, and meant for comparing one schedule of transfers with another."""

from __future__ import annotations

from tegula import ir
from tegula.backends.hardware import Hardware

MEMORY_LATENCY = 400  # The cycles that the core waits for an access of its own to global memory,
CORE_BYTES_PER_CYCLE = 8  # and how fast the data then comes.


def access_cost(pointer: ir.Value) -> tuple[int, int]:
    """The cycles and bytes of an access that the core makes itself. It steps through masked-off lanes too."""
    size = pointer.type.count * pointer.type.pointee.size
    return MEMORY_LATENCY + size // CORE_BYTES_PER_CYCLE, size


def _vectors(value: ir.Value, hardware: Hardware) -> int:
    return -(-value.type.count * value.element.size // hardware.vector_bytes)


def compute_cycles(op: ir.Op, hardware: Hardware) -> int:
    """One cycle for each vector or matrix instruction."""
    if isinstance(op, ir.Dot):
        depth = op.left.shape[-1]
        for shape in hardware.matrix_shapes:
            if shape.dtype == op.left.dtype.name:
                sides = zip((*op.result.shape[-2:], depth), shape[1:])
                rows, columns, steps = (-(-side // unit) for side, unit in sides)
                return rows * columns * steps * (op.result.shape[0] if len(op.result.shape) == 3 else 1)
        return _vectors(op.result, hardware) * depth
    if isinstance(op, ir.Reduce | ir.Scan):
        source, sequential = op.sources[0], hardware.reduction_strategy == "sequential"
        return (source.type.count if sequential else _vectors(source, hardware)) * len(op.combine.ops)
    return sum(_vectors(result, hardware) for result in op.results) if op.pure and op.elementwise else 0
