"""What the front end is told about each argument of a kernel.

The kernel's IR parameters are the run-time parts of its arguments, flattened in order.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tegula.language.dtypes import dtype


@dataclass(frozen=True)
class ConstantArgument:
    """A value known while compiling: a constexpr, `None`, a dtype, a string or a function. It has no parameter."""

    value: Any


@dataclass(frozen=True)
class ScalarArgument:
    """A number or a pointer. It has one parameter, even where it `is_one`.

    The parameter has the argument's type, except that floats narrower than 32 bits are passed as `f32`.
    """

    type: dtype
    divisibility: int = 1  # In bytes, for a pointer.
    is_one: bool = False


@dataclass(frozen=True)
class DescriptorArgument:
    """A host `TensorDescriptor`. Its parameters are the base, each size (`i32`), then each stride (`i64`)."""

    element: dtype
    block_shape: tuple[int, ...]
    padding: str = "zero"
    layout: Any = None  # Gluon's shared layout.


@dataclass(frozen=True)
class TupleArgument:
    """A tuple, or a named tuple if it has `fields`."""

    items: tuple[Argument, ...]
    fields: tuple[str, ...] | None = None


Argument = ConstantArgument | ScalarArgument | DescriptorArgument | TupleArgument
