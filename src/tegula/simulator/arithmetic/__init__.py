"""The instructions that compute a register from registers of the same thread, as NumPy functions."""

from __future__ import annotations

from functools import cache

from tegula.simulator.arithmetic import bitwise, comparison, conversion, floating, integer
from tegula.simulator.arithmetic.operation import Modifiers, Operation

_OPERATIONS = floating.OPERATIONS | integer.OPERATIONS | bitwise.OPERATIONS
_OPERATIONS |= comparison.OPERATIONS | conversion.OPERATIONS
NAMES = tuple(_OPERATIONS)


@cache
def find_operation(opcode: str, two_results: bool = False) -> Operation:
    """Return what an opcode computes. Its name must be one of `NAMES`."""
    modifiers = Modifiers(opcode)
    build = _OPERATIONS[modifiers.name]
    if two_results:
        if modifiers.name != "setp":
            raise modifiers.unsupported()
        build = comparison.predicate_pair
    elif not floating.FLOAT_TYPES.isdisjoint(modifiers.left):
        build = floating.OPERATIONS.get(modifiers.name, build)
    operation = build(modifiers)
    modifiers.finish()
    return operation
