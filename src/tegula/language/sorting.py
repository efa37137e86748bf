"""Sorting, and its two shortcuts."""

from __future__ import annotations

from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.language.checks import describe, static_axis, static_int
from tegula.language.conversions import convert
from tegula.language.dtypes import float32, uint8
from tegula.language.tensors import emit, method, tensor
from tegula.language.tracing import builtin

__all__ = ["bitonic_merge", "sort", "topk"]


def _sorted(x: Any, dim: Any, descending: Any, k: int | None = None, bitonic: bool = False) -> tensor:
    if not isinstance(x, tensor) or not x.handle.shape or x.dtype.is_ptr():
        raise CompilationError(f"only a tile of numbers can be sorted, not {describe(x)}")
    axis = static_axis(-1 if dim is None else dim, len(x.handle.shape))
    length = x.handle.shape[axis]
    if k is not None and (not 0 < k <= length or k & k - 1):
        raise CompilationError(f"k must be a power of 2 that is at most the axis's length, {length}, but is {k}")
    wide = convert(x, float32 if x.dtype.is_fp8() else uint8 if x.dtype.is_bool() else x.dtype)
    return convert(emit(ir.Sort(wide.handle, axis, bool(descending), k, bitonic)), x.dtype)


@method
def sort(x: tensor, dim: int | None = None, descending: bool = False) -> tensor:
    """Each line along `dim`, the last by default, in order. NaNs count as greatest."""
    return _sorted(x, dim, descending)


@builtin
def topk(x: tensor, k: int, dim: int | None = None, descending: bool = True) -> tensor:
    """The `k` greatest elements along `dim`, greatest first; or, unless `descending`, the least, least first."""
    return _sorted(x, dim, descending, static_int(k, "k"))


@builtin
def bitonic_merge(x: tensor, dim: int | None = None, descending: bool = False) -> tensor:
    """Each line along `dim` in order, given that it rises and then falls, or the reverse."""
    return _sorted(x, dim, descending, bitonic=True)
