"""Integer helpers for grids and block sizes. Kernels may call them too."""

from __future__ import annotations

from typing import Any

from tegula.language.function import constexpr_function

__all__ = ["cdiv", "next_power_of_2"]


@constexpr_function
def cdiv(x: Any, y: Any) -> Any:
    """`x / y`, rounded up."""
    return (x + y - 1) // y


@constexpr_function
def next_power_of_2(n: Any) -> Any:
    """The least power of two that is at least `n`, or 0 for 0."""
    return 1 << (int(n) - 1).bit_length() if n > 0 else 0
