"""A processor as a hardware record."""

from __future__ import annotations

from tegula.backends.hardware import Hardware, MatrixShape
from tegula.backends.native import Processor

_TILE_SHAPES = {"amx-bf16": MatrixShape("bf16", 16, 16, 32), "amx-int8": MatrixShape("i8", 16, 16, 64)}


def cpu_hardware(processor: Processor) -> Hardware:
    shapes = tuple(shape for feature, shape in _TILE_SHAPES.items() if processor.has(feature))
    return Hardware(name=processor.name, vector_bytes=processor.vector_bytes, matrix_shapes=shapes)
