"""What is multiplied: the description of a product, and where its matrices are."""

from __future__ import annotations

from dataclasses import dataclass

from tegula.backends.native.text import Operand
from tegula.ir.types import DType


@dataclass(frozen=True)
class Factor:
    """How an operand is stored. Its rows are contiguous, or its columns if it is `transposed`."""

    dtype: DType
    transposed: bool = False


@dataclass(frozen=True)
class Product:
    """A `rows` by `depth` matrix times a `depth` by `columns` one. All three are powers of two."""

    rows: int
    columns: int
    depth: int
    left: Factor
    right: Factor
    accumulator: DType


@dataclass(frozen=True)
class Matrix:
    """An operand in memory. Strides count elements: `stride` lies between its contiguous lines."""

    pointer: Operand
    stride: Operand | int
    batch_stride: Operand | int = 0
    next: Operand | None = None  # Where the next call will probably find this operand. It is only prefetched.


@dataclass(frozen=True)
class Source:
    """An operand as the micro-kernel's function receives it: `lines` runs of `length` contiguous elements."""

    pointer: Operand
    stride: Operand  # In bytes.
    next: Operand | None
    dtype: DType
    lines: int
    length: int
    along_depth: bool  # Whether the runs go along the axis that is summed.


@dataclass(frozen=True)
class Call:
    """The parameters of the micro-kernel's function. `initial` and `result` are dense, and may be the same."""

    left: Source
    right: Source
    initial: Operand | None
    row_scale: Operand | None
    result: Operand
    scratch: Operand
