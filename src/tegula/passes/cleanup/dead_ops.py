"""Removes ops and carried values on which no effect depends."""

from __future__ import annotations

from tegula.ir import Block, For, If, Kernel, Op, Value, While
from tegula.passes.cleanup.control_flow import keep_results


def remove_dead_ops(kernel: Kernel) -> None:
    """Everything is dead until an effect needs it, so values that only feed one another around a loop go too."""
    needs: dict[Op | Value, list[Op | Value]] = {}
    pending: list[Op | Value] = []
    _find_needs(kernel.body, [], needs, pending)
    live: set[Op | Value] = set()
    while pending:
        if (item := pending.pop()) not in live:
            live.add(item)
            pending += needs.get(item, ())
            if isinstance(item, Value) and item.producer:
                pending.append(item.producer)
    _sweep(kernel.body, live)


def _find_needs(
    block: Block, holder: list[Op], needs: dict[Op | Value, list[Op | Value]], effects: list[Op | Value]
) -> None:
    for op in block.ops:
        if isinstance(op, If):
            needs[op] = [*holder, op.condition]
            for result, *yielded in zip(op.results, op.then.yields, op.otherwise.yields):
                needs[result] = [*yielded]
        elif isinstance(op, For | While):
            needs[op] = [*holder, *([op.start, op.stop, op.step] if isinstance(op, For) else op.test.yields)]
            for place, result in enumerate(op.results):
                needs[result] = [op.initial[place], op.body.yields[place]]
                for inner in op.blocks:
                    needs[inner.arguments[place - len(op.results)]] = [result]
        else:
            needs[op] = [*holder, *op.operands, *(value for inner in op.blocks for value in inner.yields)]
            if not (op.pure or op.reads):
                effects.append(op)
        for inner in op.blocks:
            _find_needs(inner, [op], needs, effects)


def _sweep(block: Block, live: set[Op | Value]) -> None:
    block.ops = [op for op in block.ops if op in live]
    for op in block.ops:
        if op.block_fields:
            if isinstance(op, If | For | While):
                keep_results(op, [result in live for result in op.results])
            for inner in op.blocks:
                _sweep(inner, live)
