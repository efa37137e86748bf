"""Checks that a kernel keeps the IR's rules."""

from __future__ import annotations

from tegula.ir.core import Block, Kernel, MalformedError, Op, Value, require
from tegula.ir.types import TileType


def verify(kernel: Kernel) -> None:
    """Raise `MalformedError`, naming the op and its source line, if a rule is broken."""
    require(len(kernel.parameters) == len(kernel.body.arguments), "one argument for each parameter")
    require(not kernel.body.yields, "a kernel yields nothing")
    require(min(kernel.cluster_dims) > 0, "a cluster is empty")
    for parameter, value in zip(kernel.parameters, kernel.body.arguments):
        require(value.type == TileType(value.element), f"the parameter {parameter.name} is not a scalar or a pointer")
        require(parameter.divisibility > 0, f"the divisibility of {parameter.name} is not positive")
    _verify_block(kernel.body, set(), set())


def _verify_block(block: Block, visible: set[Value], defined: set[Value]) -> None:
    local: list[Value] = []

    def define(values: list[Value] | tuple[Value, ...]) -> None:
        require(defined.isdisjoint(values), "a value is defined twice")
        defined.update(values)
        visible.update(values)
        local.extend(values)

    define(block.arguments)
    for op in block.ops:
        for inner in op.blocks:
            _verify_block(inner, set() if op.isolated else visible, defined)
        try:
            require(visible.issuperset(op.operands), "an operand is not defined here")
            _verify_op(op)
            define(op.results)
        except (MalformedError, AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
            # Parsed text can hold anything, so a typing rule may trip before it gets to complain.
            raise MalformedError(f"{op.location or 'unknown line'}: {op.mnemonic}{op.operands}: {error}") from error
    require(visible.issuperset(block.yields), "a block yields a value that is not defined there")
    visible.difference_update(local)


def _verify_op(op: Op) -> None:
    op.verify()
    implied = op.result_types()
    require(len(implied) == len(op.results), "wrong number of results")
    for result, expected in zip(op.results, implied):
        found = result.type
        require(result.producer is op, "a result names another producer")
        require(found.with_layout(None) == expected.with_layout(None), f"a result should be {expected}")
        if isinstance(found, TileType):
            require(all(side > 0 and side & side - 1 == 0 for side in found.shape), "a side is not a power of two")
            require(found.layout is None or found.layout.shape == found.shape, "a layout has another shape")
    if op.elementwise:
        tiles = [value.tile for value in (*op.operands, *op.results)]
        require(len({tile.shape for tile in tiles}) <= 1, "the shapes differ")
        is_open = any(result.tile.layout is None for result in op.results)  # Its operands may yet be converted.
        require(is_open or len({tile.layout for tile in tiles} - {None}) <= 1, "the layouts differ")
