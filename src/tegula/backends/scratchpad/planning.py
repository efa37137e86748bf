"""Decides how each load and store reaches global memory, and keeps the reasons."""

from __future__ import annotations

from dataclasses import dataclass

from tegula import ir
from tegula.backends.cpu.lowering.facts import Facts
from tegula.backends.cpu.lowering.schedule import is_vector_access
from tegula.backends.hardware import Hardware
from tegula.backends.native import Processor
from tegula.backends.scratchpad.boxes import Access, BoxRecipe, IrregularError, find_box, is_structured
from tegula.backends.scratchpad.lookahead import Lookahead

DMA_HINTS = ("dma", "multibuffer")


@dataclass
class Copy:
    """An access that goes through a buffer: by DMA if it has a `box`, and otherwise by the core."""

    box: BoxRecipe | None = None
    double_buffered: bool = False


@dataclass(frozen=True)
class Policy:
    hardware: Hardware
    processor: Processor
    marks_every_copy: bool
    stages: int  # Below 2, no loop is double-buffered unless it asks to be.


class Plan:
    """An access that is in `remarks` but not in `copies` is made by the core, straight from or to its registers."""

    def __init__(self, kernel: ir.Kernel, policy: Policy) -> None:
        self.policy = policy
        self.copies: dict[ir.Op, Copy] = {}
        self.remarks: dict[ir.Op, str] = {}
        facts = Facts(kernel)
        for op in kernel.walk((ir.Load, ir.Store)):
            assert isinstance(op, Access)
            if is_global(op.pointer) and op.pointer.type.count > 1:
                self.remarks[op] = self._decide(op, facts)
        for loop in kernel.walk(ir.For):
            self._plan_loop(loop)

    def _decide(self, access: Access, facts: Facts) -> str:
        if not is_vector_access(access):
            return "direct: it is volatile or atomic"
        if not is_structured(access, facts):
            return "direct: its addresses are not evenly spaced"
        copy = self.copies[access] = Copy()
        if self.policy.hardware.dma is None:
            return "plain copy: the hardware has no DMA engine"
        try:
            box = find_box(access, facts, self.policy.processor)
        except IrregularError as reason:
            return f"plain copy: {reason}"
        if not self.policy.marks_every_copy and not any(hint in DMA_HINTS for hint in access.hints):
            return "plain copy: it is not marked `#@hint: dma`"
        copy.box = box
        return "DMA"

    def _plan_loop(self, loop: ir.For) -> None:
        loads = [op for op in loop.body.ops if isinstance(op, ir.Load) and self.box_of(op)]
        if not loads:
            return
        lookahead = Lookahead(loop)

        def inputs(op: ir.Op) -> list[ir.Value]:
            return list(box.inputs) if (box := self.box_of(op)) else []

        # A load is started early only if a test shows that this iteration writes elsewhere.
        writes = [op for op in loop.body.ops if ir.has_effects(op) and not isinstance(op, ir.Barrier)]
        are_testable = all(self.box_of(op) and all(map(lookahead.knows_now, inputs(op))) for op in writes)
        stages = self.policy.stages if loop.num_stages is None else loop.num_stages
        for load in loads:
            if stages < 2 and "multibuffer" not in load.hints:
                self.remarks[load] += ", one buffer: num_stages is below 2"
            elif not all(map(lookahead.knows_next, inputs(load))):
                self.remarks[load] += ", one buffer: its next address depends on this iteration's data"
            elif not are_testable or (writes and loop.body.ops.index(writes[0]) < loop.body.ops.index(load)):
                self.remarks[load] += ", one buffer: the loop may write what it reads next"
            else:
                self.copies[load].double_buffered = True
                self.remarks[load] += ", double-buffered"

    def box_of(self, op: ir.Op) -> BoxRecipe | None:
        return self.copies[op].box if op in self.copies else None

    def report(self) -> str:
        """One line for each access."""
        lines = []
        for op, remark in self.remarks.items():
            tile = op.operands[0].type
            lines.append(f"{op.location}: {op.mnemonic} {tile.pointee}{list(tile.shape)}: {remark}\n")
        return "".join(lines)


def is_global(pointer: ir.Value) -> bool:
    return isinstance(pointer.element, ir.PointerType) and pointer.element.space == "global"
