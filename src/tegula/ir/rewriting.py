"""What passes need to inspect, copy and rewrite IR. Everything here takes linear time."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from tegula.ir.builder import Builder
from tegula.ir.core import Block, Kernel, Op, OpT, Value
from tegula.ir.ops.arithmetic import Constant
from tegula.ir.ops.control import For, If, While
from tegula.ir.ops.shapes import Broadcast, ConvertLayout, ExpandDims, Permute, Reshape, Splat

Rule = Callable[[Op, Builder], Sequence[Value] | None]


def rewrite(block: Block, rule: Rule, replacements: dict[Value, Value] | None = None) -> None:
    """Offer each op, inner ones first, to `rule`, with its operands already brought up to date.

    The rule returns `None` to keep the op, or the values that replace its results (an empty list drops an op that has
    none). What it builds goes in before the op, and is not offered again.
    """
    replacements = {} if replacements is None else replacements
    ops, block.ops = block.ops, []
    builder = Builder(block)
    for op in ops:
        if replacements:
            op.remap(replacements)
        for inner in op.blocks:
            rewrite(inner, rule, replacements)
        builder.location = op.location
        old = op.results
        if (new := rule(op, builder)) is None:
            block.ops.append(op)
        else:
            replacements.update(zip(old, new, strict=True))
    block.yields = [replacements.get(value, value) for value in block.yields]


def replace_uses(block: Block, replacements: Mapping[Value, Value]) -> None:
    for inner in blocks_within(block):
        for op in inner.ops:
            op.remap(replacements)
        inner.yields = [replacements.get(value, value) for value in inner.yields]


def blocks_within(block: Block) -> Iterator[Block]:
    """`block`, and every block below it."""
    yield block
    for op in block.walk():
        yield from op.blocks


def find_users(block: Block) -> defaultdict[Value, list[Op | Block]]:
    """For each value, the ops that take it and the blocks that yield it, once for each use."""
    users: defaultdict[Value, list[Op | Block]] = defaultdict(list)
    for inner in blocks_within(block):
        for op in inner.ops:
            for operand in op.operands:
                users[operand].append(op)
        for value in inner.yields:
            users[value].append(inner)
    return users


def captured_values(op: Op) -> list[Value]:
    """The values from outside that the op's blocks use, in order of first use."""
    blocks = [inner for block in op.blocks for inner in blocks_within(block)]
    defined: set[Value] = set()
    used: list[Value] = []
    for block in blocks:
        defined.update(block.arguments)
        for inner in block.ops:
            defined.update(inner.results)
            used += inner.operands
        used += block.yields
    return [value for value in dict.fromkeys(used) if value not in defined]


def has_effects(op: Op) -> bool:
    """Whether the op, or one inside it, does more than compute and read."""
    if isinstance(op, If | For | While):
        return any(has_effects(inner) for block in op.blocks for inner in block.ops)
    return not (op.pure or op.reads)


def constant_of(value: Value) -> int | float | None:
    """The number in every lane of `value`, if it is plainly a constant."""
    producer = value.producer
    while isinstance(producer, Splat | Broadcast | ExpandDims | Reshape | Permute | ConvertLayout):
        producer = producer.source.producer
    return producer.value if isinstance(producer, Constant) else None


def clone_op(op: OpT, mapping: dict[Value, Value]) -> OpT:
    """A deep copy that is in no block yet. `mapping` replaces its operands, and learns its results."""
    twin = copy.copy(op)
    twin.remap(mapping)
    for name in op.block_fields:
        held = getattr(op, name)
        is_list = isinstance(held, list)
        setattr(twin, name, [clone_block(block, mapping) for block in held] if is_list else clone_block(held, mapping))
    twin.results = tuple([Value(result.type, twin) for result in op.results])
    mapping.update(zip(op.results, twin.results))
    return twin


def clone_block(block: Block, mapping: dict[Value, Value]) -> Block:
    twin = Block.taking([argument.type for argument in block.arguments])
    twin.yields = inline_block(block, twin.arguments, Builder(twin), mapping)
    return twin


def inline_block(
    block: Block, arguments: Sequence[Value], builder: Builder, mapping: dict[Value, Value] | None = None
) -> list[Value]:
    """Append a copy of the block's ops, applied to `arguments`, and return what it yields."""
    mapping = {} if mapping is None else mapping
    mapping.update(zip(block.arguments, arguments, strict=True))
    builder.block.ops += [clone_op(op, mapping) for op in block.ops]
    return [mapping.get(value, value) for value in block.yields]


def clone_kernel(kernel: Kernel) -> Kernel:
    return replace(kernel, parameters=list(kernel.parameters), body=clone_block(kernel.body, {}))
