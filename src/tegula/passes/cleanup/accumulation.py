"""Turns `total + dot(a, b, 0)` into `dot(a, b, total)`, which keeps a loop's sum in the accumulator."""

from __future__ import annotations

from dataclasses import replace

from tegula.ir import Binary, Builder, Dot, Kernel, Op, Value
from tegula.ir.rewriting import blocks_within, constant_of, find_users, rewrite


def accumulate_in_dots(kernel: Kernel) -> None:
    # A product of 8-bit floats is added apart on purpose: a tensor core would sum it less precisely.
    homes = {
        op: block
        for block in blocks_within(kernel.body)
        for op in block.ops
        if isinstance(op, Dot) and constant_of(op.accumulator) == 0 and not op.max_imprecise_terms
    }
    if not homes:
        return
    users = find_users(kernel.body)

    def absorb(op: Op, builder: Builder) -> list[Value] | None:
        if not (isinstance(op, Binary) and op.kind == "add"):
            return None
        for product, total in (op.right, op.left), (op.left, op.right):
            dot = product.producer
            is_private = isinstance(dot, Dot) and homes.get(dot) is builder.block and len(users[product]) == 1
            if isinstance(dot, Dot) and is_private and product.type == total.type == op.result.type:
                merged = replace(dot, accumulator=total)
                merged.location, merged.hints = dot.location, dot.hints
                return [builder.emit(merged)]
        return None

    rewrite(kernel.body, absorb)
