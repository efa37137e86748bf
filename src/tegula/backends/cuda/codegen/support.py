"""Says which ops the code generator lowers itself. Shared expansions replace the others beforehand."""

from __future__ import annotations

from tegula import ir
from tegula.backends.cuda.codegen.casts import has_instructions
from tegula.backends.cuda.codegen.functions import opcode_of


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
