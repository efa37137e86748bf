"""Checks a launch's grid."""

from __future__ import annotations

import operator
from typing import Any

from tegula.backends.base import Grid
from tegula.errors import LaunchError

AXIS_LIMIT = 2**31 - 1
PROGRAM_LIMIT = 2**40


class GridError(LaunchError, TypeError, ValueError):
    """A grid that is not one to three counts of programs."""


def as_grid(kernel: str, grid: Any) -> Grid:
    try:
        x, y, z, *_ = *map(operator.index, grid), 1, 1
        is_shaped = len(grid) <= 3
    except (TypeError, ValueError):
        is_shaped = False
    if not is_shaped:
        raise GridError(f"the grid of {kernel} must be a tuple of 1 to 3 integers, but is {grid!r}{_hint(grid)}")
    if not 0 <= x | y | z <= AXIS_LIMIT:
        raise GridError(f"each axis of the grid of {kernel} must be from 0 to {AXIS_LIMIT}, but it is {grid!r}")
    if x * y * z > PROGRAM_LIMIT:
        raise GridError(f"the grid {grid!r} of {kernel} has more than the limit of 2**40 programs")
    return x, y, z


def _hint(grid: object) -> str:
    if isinstance(grid, int):
        return f"\nhint: write kernel[({grid},)](...)"
    if isinstance(grid, tuple | list) and any(isinstance(size, float) for size in grid):
        return "\nhint: divide with cdiv(n, block)"
    return ""
