"""The private names of `triton.language.core` and `triton.language.standard` that libraries use."""

from __future__ import annotations

from typing import Any

from tegula.language.aggregates import aggregate
from tegula.language.compile_time import constexpr, unwrap
from tegula.language.function import constexpr_function

TRITON_BUILTIN = "__triton_builtin__"
CONSTEXPR_0 = constexpr(0)

_aggregate = aggregate
_unwrap_if_constexpr = _constexpr_to_value = unwrap


def _unwrap_shape(shape: Any) -> list[Any]:
    return [unwrap(side) for side in unwrap(shape)]


def is_builtin(fn: object) -> bool:
    return getattr(fn, TRITON_BUILTIN, False)


@constexpr_function
def _log2(i: int) -> int:
    return max(0, int(i).bit_length() - 1)


@constexpr_function
def _is_power_of_two(i: int) -> bool:
    return i > 0 and i & i - 1 == 0
