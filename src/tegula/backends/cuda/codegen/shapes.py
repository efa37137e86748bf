"""Lowers the ops that rearrange a tile. Each maps the result's layout back to the source's elements and converts."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from tegula import ir
from tegula.backends.cuda.codegen.emitter import Emitter, lowers
from tegula.layouts import gf2
from tegula.layouts.linear import flatten, unflatten


def _take(emitter: Emitter, result: ir.Value, source: ir.Value, to_source: Callable[[int], int]) -> None:
    """Define `result`, whose element e is element `to_source(e)` of `source`."""
    emitter.define(result, emitter.registers(source, emitter.columns(result).map(to_source)))


@lowers(ir.Splat)
def _splat(emitter: Emitter, op: ir.Splat) -> None:
    emitter.define(op.result, [emitter.scalar(op.source)] * (1 << len(emitter.columns(op.result).register)))


@lowers(ir.ExpandDims, ir.Reshape, ir.ConvertLayout)
def _same_order(emitter: Emitter, op: ir.ExpandDims | ir.Reshape | ir.ConvertLayout) -> None:
    emitter.define(op.result, emitter.registers(op.source, emitter.columns(op.result)))


@lowers(ir.Broadcast)
def _broadcast(emitter: Emitter, op: ir.Broadcast) -> None:
    small = op.source.shape

    def to_source(flat: int) -> int:
        return flatten([index % size for index, size in zip(unflatten(flat, op.shape), small)], small)

    _take(emitter, op.result, op.source, to_source)


@lowers(ir.Permute)
def _permute(emitter: Emitter, op: ir.Permute) -> None:
    strides = [prod(op.source.shape[axis + 1 :]) for axis in op.order]

    def to_source(flat: int) -> int:
        return sum(index * stride for index, stride in zip(unflatten(flat, op.result.shape), strides))

    _take(emitter, op.result, op.source, to_source)


@lowers(ir.Join)
def _join(emitter: Emitter, op: ir.Join) -> None:
    halves = emitter.columns(op.result).map(lambda flat: flat >> 1)
    halves = halves._replace(register=tuple(gf2.extend((), halves.register)))
    pairs = zip(emitter.registers(op.left, halves), emitter.registers(op.right, halves))
    joined = halves.map(lambda flat: flat << 1)
    emitter.define(
        op.result, [each for pair in pairs for each in pair], joined._replace(register=(1, *joined.register))
    )


@lowers(ir.Split)
def _split(emitter: Emitter, op: ir.Split) -> None:
    halves = emitter.columns(op.results[0])
    joined = halves.map(lambda flat: flat << 1)
    registers = emitter.registers(op.source, joined._replace(register=(1, *joined.register)))
    for side, result in enumerate(op.results):
        emitter.define(result, registers[side::2], halves)
