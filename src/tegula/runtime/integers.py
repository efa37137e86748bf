"""Integer helpers for grids and block sizes. Kernels may call them too.

Inductor copies their text into files of its own, so they use no name but Python's built-in ones.
"""

from __future__ import annotations

from typing import Any

from tegula.language.function import ConstexprFunction

__all__ = ["cdiv", "next_power_of_2"]


class _Arithmetic(ConstexprFunction):
    """Runs the same in a kernel and on the host, so it does not ask which: that is quicker, and Dynamo can trace it."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)


@_Arithmetic
def cdiv(x: int, y: int) -> int:
    """`x / y`, rounded up."""
    return (x + y - 1) // y


@_Arithmetic
def next_power_of_2(n: int) -> int:
    """The least power of two that is at least `n`, or 0 for 0."""
    power = 1
    if type(n) is int:
        return power << (n - 1).bit_length() if n > 0 else 0
    while power < n:  # PyTorch's symbolic sizes can be compared, which keeps them symbolic.
        power *= 2
    return power if n > 0 else 0
