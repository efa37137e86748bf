"""Checks that TLE's builtins share. They raise the exception classes that TLE documents."""

from __future__ import annotations

from typing import Any

from tegula.language.checks import describe, known
from tegula.language.conversions import convert, to_tensor
from tegula.language.dtypes import int32
from tegula.language.tensors import tensor


def counted(value: Any, what: str, least: int = 1) -> int:
    if not isinstance(value := known(value), int) or isinstance(value, bool) or value < least:
        raise ValueError(f"{what} must be a compile-time integer of at least {least}, not {describe(value)}")
    return value


def extents(shape: Any, what: str) -> tuple[int, ...]:
    if not isinstance(shape, tuple | list) or not shape:
        raise ValueError(f"{what} must be a tuple or a list of integers, not {describe(shape)}")
    return tuple(counted(side, f"each extent of {what}") for side in shape)


def scalar(value: Any, what: str) -> tensor:
    is_integer = value.dtype.is_int() and not value.shape if isinstance(value, tensor) else isinstance(value, int)
    if not is_integer:
        raise ValueError(f"{what} must be one integer, not {describe(value)}")
    return convert(to_tensor(value), int32)


def tile(value: Any, what: str) -> tensor:
    if not isinstance(value, tensor) or not value.shape:
        raise ValueError(f"{what} must be a tile, not {describe(value)}")
    return value
