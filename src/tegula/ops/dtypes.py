"""PyTorch's element types, and its rules for the type of a result."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch

import tegula.language as tl

_SHARED_NAMES = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"
TILE_TYPES: dict[Any, tl.dtype] = {
    torch.bool: tl.int1,
    **{getattr(torch, name): getattr(tl, name) for name in _SHARED_NAMES.split()},
}
FLOATS = frozenset({torch.float16, torch.bfloat16, torch.float32, torch.float64})
INTEGERS = frozenset({torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64})
NUMBERS = FLOATS | INTEGERS
BITS = INTEGERS | {torch.bool}
REALS = NUMBERS | {torch.bool}
INDICES = frozenset({torch.int32, torch.int64})


def computing_type(dtype: Any) -> Any:
    """Arithmetic on 16-bit floats is done in `float32`."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def number_type(number: Any) -> Any:
    if isinstance(number, bool | int | float):
        return {bool: torch.bool, int: torch.int64}.get(type(number)) or torch.get_default_dtype()
    return torch.complex64


def _category(dtype: Any) -> int:
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else dtype is not torch.bool


def common_type(operands: Sequence[Any]) -> Any:
    """Tensors with axes decide; those without, and then numbers, count only if they are of a higher category."""
    ranks: list[list[Any]] = [[], [], []]
    for x in operands:
        if isinstance(x, torch.Tensor):
            ranks[x.ndim == 0].append(x.dtype)
        else:
            ranks[2].append(number_type(x))
    return max((reduce(torch.promote_types, types) for types in ranks if types), key=_category)


def to_float(dtype: Any) -> Any:
    return dtype if dtype.is_floating_point or dtype.is_complex else torch.get_default_dtype()


def fits(number: Any, dtype: Any) -> bool:
    """Whether PyTorch converts a number to `dtype` without complaining of overflow."""
    if not isinstance(number, bool | int | float):
        return False
    if dtype is torch.bool:
        return True
    if dtype.is_floating_point:
        return not math.isfinite(number) or abs(number) <= torch.finfo(dtype).max
    limits = torch.iinfo(dtype)
    return (limits.min or -limits.max * isinstance(number, int)) <= number <= limits.max


# From the operands' common type: the type that they are converted to, and the type of the result.
PROMOTIONS: dict[str, Callable[[Any], tuple[Any, Any]]] = {
    "default": lambda dtype: (dtype, dtype),
    "int_to_float": lambda dtype: (to_float(dtype),) * 2,
    "always_bool": lambda dtype: (dtype, torch.bool),
    "bool_to_long": lambda dtype: (torch.int64 if dtype is torch.bool else dtype,) * 2,
}
