"""Finds the parameters that each pointer may have come from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from tegula import ir
from tegula.passes.flows import flows_through

UNKNOWN = -1  # For a pointer that was loaded, made of a number, or points into a buffer.


def find_origins(kernel: ir.Kernel) -> dict[ir.Value, set[int]]:
    """For each pointer or tile of them, the positions of parameters, or `UNKNOWN`."""
    heirs: defaultdict[ir.Value, list[ir.Value]] = defaultdict(list)
    pending = [(value, position) for position, value in enumerate(kernel.body.arguments) if _is_pointer(value)]
    for op in kernel.walk():
        for value, sources in _flows(op):
            if _is_pointer(value):
                pending += [] if sources else [(value, UNKNOWN)]
                for source in sources:
                    heirs[source].append(value)
    origins: defaultdict[ir.Value, set[int]] = defaultdict(set)
    while pending:
        value, origin = pending.pop()
        if origin not in origins[value]:
            origins[value].add(origin)
            pending += [(heir, origin) for heir in heirs[value]]
    return origins


def _is_pointer(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TileType) and isinstance(value.element, ir.PointerType)


def _flows(op: ir.Op) -> Iterator[tuple[ir.Value, list[ir.Value]]]:
    if isinstance(op, ir.If | ir.For | ir.While):
        yield from flows_through(op)
    else:
        sources = [operand for operand in op.operands if op.pure and _is_pointer(operand)]
        yield from ((result, sources) for result in op.results)
