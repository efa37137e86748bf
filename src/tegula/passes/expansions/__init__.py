"""Replaces the ops that a target does not lower itself with plainer IR."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tegula.ir import Builder, InlineAsm, Kernel, MakeDescriptor, Op, Sort, Value
from tegula.ir.ops.memory import DescriptorAccess
from tegula.ir.rewriting import rewrite
from tegula.passes.expansions.elementwise import find_elementwise_expansion
from tegula.passes.expansions.lanes import Lane, Tracer

__all__ = ["expand_ops"]


def expand_ops(kernel: Kernel, keeps: Callable[[Op], bool]) -> None:
    """Expand each op that has an expansion, unless the target `keeps` it; the same goes for the ops that this makes.

    Every target keeps `sqrt`. An elementwise expansion has the shape and the layout of the op that it replaces; the
    others choose no layouts.
    """

    def expand(op: Op, builder: Builder) -> Sequence[Value] | None:
        if (expansion := find_elementwise_expansion(op)) and not keeps(op):
            tracer = Tracer(builder, op.result.tile, expand)
            return [expansion(*(Lane(tracer, operand) for operand in op.operands)).value]
        if isinstance(op, Sort) and not keeps(op):
            from tegula.passes.expansions.sorting import expand_sort

            return [expand_sort(op, builder, expand)]
        if isinstance(op, InlineAsm) and not keeps(op):
            from tegula.passes.expansions.inline_ptx import translate_inline_asm

            return translate_inline_asm(op, builder, expand)
        return None

    if any(isinstance(op, DescriptorAccess | MakeDescriptor) for op in kernel.walk()):
        from tegula.passes.expansions.descriptors import expand_descriptors

        expand_descriptors(kernel, keeps)
    rewrite(kernel.body, expand)
