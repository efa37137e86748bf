"""Sorting: floats as integer keys, and integers by a bitonic network.

A network compares each element with the one whose position differs in a single bit. That pair is an axis of length
two in a reshaped tile, so a target needs no more than its reductions to bring the two together.
"""

from __future__ import annotations

import math
from dataclasses import replace

from tegula import ir
from tegula.ir import Builder, Value
from tegula.ir.rewriting import Rule
from tegula.passes.expansions.control import simple_reduction
from tegula.passes.expansions.lanes import Lane, Tracer, where


def expand_sort(op: ir.Sort, builder: Builder, expand: Rule) -> Value:
    dtype = op.source.dtype
    if dtype.is_float:
        tracer = Tracer(builder, op.source.tile, expand)
        keys = tracer.emit(replace(op, source=_keys(Lane(tracer, op.source)).value)).value
        return _mirror(Lane(Tracer(builder, keys.tile, expand), keys)).view(dtype).value
    network = _Network(builder, op.source, op.axis, op.descending)
    run = op.result.shape[op.axis]
    for level in [run.bit_length() - 1] if op.bitonic else range(1, run.bit_length()):
        network.merge_runs(1 << level)
    while network.length > run:
        network.halve(run)
        network.merge_runs(run)
    return network.keys


def _mirror(bits: Lane) -> Lane:
    """Negative floats run against their bits' order. Inverting all but the sign mends that, and undoes itself."""
    return bits ^ bits >> bits.dtype.bits - 1 & bits.dtype.highest


def _keys(x: Lane) -> Lane:
    """Integers that order as the floats do. A NaN loses its sign, which makes it greatest."""
    bits = x.signed
    size, infinity = bits & bits.dtype.highest, 2 * x.dtype.exponent_bias + 1 << x.dtype.mantissa_bits
    return where(size > infinity, size, _mirror(bits))


class _Network:
    def __init__(self, builder: Builder, keys: Value, axis: int, descending: bool) -> None:
        self.builder, self.keys, self.axis, self.descending = builder, keys, axis, descending

    @property
    def length(self) -> int:
        return self.keys.shape[self.axis]

    def merge_runs(self, run: int) -> None:
        """Order each bitonic run; every second one goes the other way, so that two make a bitonic run again."""
        builder, shape = self.builder, self.keys.shape
        position = builder.emit(ir.Arange(0, self.length))
        reverses = builder.compare("eq" if self.descending else "ne", builder.binary("and", position, run), 0)
        for level in reversed(range(run.bit_length() - 1)):
            is_upper = builder.compare("ne", builder.binary("and", position, 1 << level), 0)
            wants_greater = builder.spread(builder.binary("xor", is_upper, reverses), self.axis, shape)
            pairs = self._pairs(1 << level)
            both = builder.emit(ir.ExpandDims(builder.emit(simple_reduction("xor", pairs, 1)), 1))
            both = builder.emit(ir.Reshape(builder.broadcast(both, pairs.shape), shape))
            partner = builder.binary("xor", both, self.keys)
            greater, lesser = builder.binary("max", self.keys, partner), builder.binary("min", self.keys, partner)
            self.keys = builder.select(wants_greater, greater, lesser)

    def halve(self, run: int) -> None:
        """Of two neighbouring runs in opposite order, keep the better half, which is bitonic."""
        shape = tuple(side // 2 if axis == self.axis else side for axis, side in enumerate(self.keys.shape))
        self.keys = self.builder.emit(
            ir.Reshape(
                self.builder.emit(simple_reduction("max" if self.descending else "min", self._pairs(run), 1)), shape
            )
        )

    def _pairs(self, distance: int) -> Value:
        inner = distance * math.prod(self.keys.shape[self.axis + 1 :])
        return self.builder.emit(ir.Reshape(self.keys, (self.keys.type.count // (2 * inner), 2, inner)))
