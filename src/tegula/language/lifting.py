"""Turns a function of scalars into straight-line ops that apply it to every lane."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.language.checks import as_sequence
from tegula.language.shapes import item
from tegula.language.tensors import tensor
from tegula.language.tracing import current


def trace_on_scalars(function: Callable[..., Any], models: Sequence[tensor]) -> ir.Block:
    """The block that `function` builds from one scalar of each model's type."""
    block = ir.Block.taking([ir.TileType(model.handle.element) for model in models])
    with current().builder.inside(block):
        results = function(*(tensor(scalar, model.dtype) for scalar, model in zip(block.arguments, models)))
        block.yields = [item(result).handle for result in as_sequence(results)]
    return block


def lift(block: ir.Block, arguments: Sequence[ir.Value], builder: ir.Builder) -> list[ir.Value]:
    """Apply a block of scalar ops to `arguments`, which are all scalars or all tiles of one shape and layout.

    Both sides of a branch run, and a select picks the result. So nothing in it may have effects: assertions are left
    out, and anything else is refused.
    """
    lifted = dict(zip(block.arguments, arguments))
    _lift_ops(block, lifted, arguments[0].tile, builder)
    return [lifted[value] for value in block.yields]


def _lift_ops(block: ir.Block, lifted: dict[ir.Value, ir.Value], like: ir.TileType, builder: ir.Builder) -> None:
    for op in block.ops:
        match op:
            case ir.If():
                _lift_ops(op.then, lifted, like, builder)
                _lift_ops(op.otherwise, lifted, like, builder)
                for result, first, second in zip(op.results, op.then.yields, op.otherwise.yields):
                    lifted[result] = builder.select(lifted[op.condition], lifted[first], lifted[second])
            case ir.Constant():
                lifted[op.result] = builder.full(op.value, like.with_element(op.dtype))
            case ir.Promise() | ir.Splat() | ir.Reshape() | ir.ExpandDims() if op.result.type.count == 1:
                lifted[op.result] = lifted[op.source]
            case ir.Assert() | ir.Assume():
                continue
            case _ if op.pure and op.elementwise and all(operand in lifted for operand in op.operands):
                twin = ir.clone_op(op, lifted)
                lifted.update(zip(op.results, builder.append(twin)))
            case _:
                message = f"a function of single elements can compute and branch, but not use `{op.mnemonic}`"
                raise CompilationError(message, location=op.location)
