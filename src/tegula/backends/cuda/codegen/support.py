"""Says which ops the code generator lowers itself. Shared expansions replace the others beforehand."""

from __future__ import annotations

from functools import partial

from tegula import ir
from tegula.backends.cuda.codegen.casts import has_instructions
from tegula.backends.cuda.codegen.functions import opcode_of
from tegula.passes.expansions import expand_ops


def keeps(op: ir.Op, capability: int = 90) -> bool:
    """Whether an op that has an expansion can do without it."""
    if isinstance(op, ir.Math):
        return opcode_of(op) is not None
    if isinstance(op, ir.Cast):
        return has_instructions(op, capability)
    if isinstance(op, ir.Unary | ir.Binary | ir.Compare | ir.Fma):
        element, kind = op.operands[0].element, getattr(op, "kind", None)
        if not element.is_float:
            return True
        if kind == "rem" or (element.bits == 64 and kind in ("min_nan", "max_nan")):
            return False
        needs_hopper = element is ir.bf16 and (isinstance(op, ir.Compare) or kind in ("add", "sub", "mul"))
        return element.bits > 16 or (kind not in ("div", "div_rn") and (capability >= 90 or not needs_hopper))
    return isinstance(op, ir.InlineAsm)


def expand_unsupported(kernel: ir.Kernel, capability: int) -> None:
    """Afterwards, the code generator can lower every op."""

    def widen(op: ir.Op, builder: ir.Builder) -> None:
        """Products and printing convert 8-bit floats themselves, but only where an instruction does it."""
        if isinstance(op, ir.Dot) or (isinstance(op, ir.Print) and not op.hexadecimal):
            small = [value for value in op.operands if value.element.is_float and value.element.bits == 8]
            if not all(has_instructions(ir.Cast(value, ir.f16), capability) for value in small):
                op.remap({value: builder.cast(value, ir.f16) for value in small})

    ir.rewrite(kernel.body, widen)
    expand_ops(kernel, partial(keeps, capability=capability))
