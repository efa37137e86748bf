"""Sorting, and the bitonic networks behind it.

A network compares each element with the one whose position differs in a single bit. That pair is an axis of length
two in a reshaped tile, so a target needs no more than its reductions to bring the two together.
"""

from __future__ import annotations

import math
from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.ir import Builder, Value
from tegula.ir.types import integer_type
from tegula.language.checks import describe, static_axis, static_int
from tegula.language.conversions import convert
from tegula.language.dtypes import float32, uint8
from tegula.language.tensors import emit, method, tensor
from tegula.language.tracing import builtin, current

__all__ = ["bitonic_merge", "sort", "topk"]


def simple_reduction(kind: ir.BinaryKind, source: Value, axis: int) -> ir.Reduce:
    combine = ir.Block.taking([ir.TileType(source.element)] * 2)
    combine.yields = [Builder(combine).binary(kind, *combine.arguments)]
    return ir.Reduce([source], axis, combine)


class _Network:
    """A tile on its way through a network, as integer keys. Floats order as they do in PyTorch: NaNs are greatest."""

    def __init__(self, builder: Builder, source: Value, axis: int) -> None:
        self.builder, self.axis, self.dtype, self.keys = builder, axis, source.dtype, source
        if self.dtype.is_float:
            bits = builder.emit(ir.Bitcast(source, integer_type(self.dtype.bits, True)))
            size = builder.binary("and", bits, bits.dtype.highest)
            infinity = 2 * self.dtype.exponent_bias + 1 << self.dtype.mantissa_bits
            self.keys = builder.select(builder.compare("gt", size, infinity), size, self._mirror(bits))

    @property
    def length(self) -> int:
        return self.keys.shape[self.axis]

    def result(self) -> Value:
        return self.builder.emit(ir.Bitcast(self._mirror(self.keys), self.dtype)) if self.dtype.is_float else self.keys

    def sort_runs(self, run: int, descending: bool) -> None:
        for level in range(1, run.bit_length()):
            self.merge_runs(1 << level, descending)

    def merge_runs(self, run: int, descending: bool) -> None:
        """Order each bitonic run; every second one goes the other way, so that two make a bitonic run again."""
        builder, shape = self.builder, self.keys.shape
        position = builder.emit(ir.Arange(0, self.length))
        reverses = builder.compare("eq" if descending else "ne", builder.binary("and", position, run), 0)
        for level in reversed(range(run.bit_length() - 1)):
            is_upper = builder.compare("ne", builder.binary("and", position, 1 << level), 0)
            wants_greater = builder.spread(builder.binary("xor", is_upper, reverses), self.axis, shape)
            pairs = self._pairs(1 << level)
            both = builder.emit(ir.ExpandDims(builder.emit(simple_reduction("xor", pairs, 1)), 1))
            both = builder.emit(ir.Reshape(builder.broadcast(both, pairs.shape), shape))
            partner = builder.binary("xor", both, self.keys)
            greater, lesser = builder.binary("max", self.keys, partner), builder.binary("min", self.keys, partner)
            self.keys = builder.select(wants_greater, greater, lesser)

    def halve(self, run: int, keep: ir.BinaryKind) -> None:
        """Of two neighbouring runs in opposite order, keep the better half, which is bitonic."""
        shape = tuple(side // 2 if axis == self.axis else side for axis, side in enumerate(self.keys.shape))
        self.keys = self.builder.emit(ir.Reshape(self.builder.emit(simple_reduction(keep, self._pairs(run), 1)), shape))

    def _pairs(self, distance: int) -> Value:
        inner = distance * math.prod(self.keys.shape[self.axis + 1 :])
        return self.builder.emit(ir.Reshape(self.keys, (self.keys.type.count // (2 * inner), 2, inner)))

    def _mirror(self, bits: Value) -> Value:
        """Negative floats run against their bits' order; inverting all but the sign mends that, and undoes it."""
        builder = self.builder
        below_sign = builder.binary("and", builder.binary("shr", bits, bits.dtype.bits - 1), bits.dtype.highest)
        return builder.binary("xor", bits, below_sign)


def sort_by_network(builder: Builder, source: Value, axis: int, descending: bool) -> Value:
    network = _Network(builder, source, axis)
    network.sort_runs(network.length, descending)
    return network.result()


def _sortable(x: Any, dim: Any) -> tuple[tensor, int]:
    """The tile in a type that the IR compares, and the axis."""
    if not isinstance(x, tensor) or not x.handle.shape or x.dtype.is_ptr():
        raise CompilationError(f"only a tile of numbers can be sorted, not {describe(x)}")
    wide = float32 if x.dtype.is_fp8() else uint8 if x.dtype.is_bool() else x.dtype
    return convert(x, wide), static_axis(-1 if dim is None else dim, len(x.handle.shape))


@method
def sort(x: tensor, dim: int | None = None, descending: bool = False) -> tensor:
    """Each line along `dim`, the last by default, in order. NaNs count as greatest."""
    wide, axis = _sortable(x, dim)
    return convert(emit(ir.Sort(wide.handle, axis, bool(descending)), wide), x.dtype)


@builtin
def topk(x: tensor, k: int, dim: int | None = None, descending: bool = True) -> tensor:
    """The `k` greatest elements along `dim`, greatest first; or, unless `descending`, the least, least first."""
    wide, axis = _sortable(x, dim)
    k, length = static_int(k, "k"), wide.handle.shape[axis]
    if not 0 < k <= length or k & k - 1:
        raise CompilationError(f"k must be a power of 2 that is at most the axis's length, {length}, but is {k}")
    network = _Network(current().builder, wide.handle, axis)
    network.sort_runs(k, bool(descending))
    while network.length > k:
        network.halve(k, "max" if descending else "min")
        network.merge_runs(k, bool(descending))
    return convert(tensor(network.result()), x.dtype)


@builtin
def bitonic_merge(x: tensor, dim: int | None = None, descending: bool = False) -> tensor:
    """Each line along `dim` in order, given that it rises and then falls, or the reverse."""
    wide, axis = _sortable(x, dim)
    network = _Network(current().builder, wide.handle, axis)
    network.merge_runs(network.length, bool(descending))
    return convert(tensor(network.result()), x.dtype)
