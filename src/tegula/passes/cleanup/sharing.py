"""Lets an op's results stand for those of any later op that must give the same."""

from __future__ import annotations

from collections.abc import Hashable

from tegula.ir import Assume, Block, Constant, For, If, Kernel, Op, Value, WarpSpecialize


def share_equal_ops(kernel: Kernel) -> None:
    _Sharing().visit(kernel.body, {})


class _Sharing:
    def __init__(self) -> None:
        self.replacements: dict[Value, Value] = {}
        self.epoch = 0  # Counts the points at which memory may have changed: reads are equal only within one epoch.

    def visit(self, block: Block, seen: dict[Hashable, Op]) -> None:
        kept, local_keys = [], []
        for op in block.ops:
            op.remap(self.replacements)
            for inner in op.blocks:
                self.epoch += not (isinstance(op, If) or op.pure)  # A later trip sees what this one goes on to write.
                is_worker = isinstance(op, WarpSpecialize) and inner is not op.partitions[0]  # It sees no outer tile.
                self.visit(inner, {} if op.isolated or is_worker else seen)
            if op.pure or op.reads:
                key = _describe(op, {}), None if op.pure else self.epoch
                if (earlier := seen.setdefault(key, op)) is not op:
                    self.replacements.update(zip(op.results, earlier.results))
                    continue
                local_keys.append(key)
            elif not isinstance(op, If | For | Assume):
                self.epoch += 1
            kept.append(op)
        block.ops = kept
        block.yields = [self.replacements.get(value, value) for value in block.yields]
        for key in local_keys:
            del seen[key]


def _describe(op: Op, numbers: dict[Value, int]) -> tuple[object, ...]:
    """A key that equal ops share. Values made inside the op's blocks go by their `numbers`."""
    if isinstance(op, Constant):
        return repr(op.value), op.dtype  # As numbers, 0.0 equals -0.0 and NaN differs from itself.
    operands = tuple([numbers.get(value, value) for value in op.operands])
    present = tuple([getattr(op, name) is None for name in op.operand_fields])
    blocks = tuple([_describe_block(block, numbers) for block in op.blocks])
    return type(op), operands, present, op.attributes, blocks, op.hints, tuple([result.type for result in op.results])


def _describe_block(block: Block, numbers: dict[Value, int]) -> Hashable:
    for value in (*block.arguments, *(result for op in block.ops for result in op.results)):
        numbers[value] = len(numbers)
    return tuple(_describe(op, numbers) for op in block.ops), tuple(numbers.get(v, v) for v in block.yields)
