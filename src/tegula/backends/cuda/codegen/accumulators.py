"""Finds the registers that `wgmma` may accumulate in, so that accumulators need not be copied."""

from __future__ import annotations

from tegula import ir
from tegula.backends.cuda.codegen.emitter import Emitter
from tegula.ir import TileType, Value


def may_overwrite(emitter: Emitter, value: Value) -> bool:
    """Whether `value` is an accumulator whose one use (in each branch) may take its registers over.

    A product that is still in flight must stay where it is: even copying it would be a use before the wait.
    """
    return value in emitter.fact(_find_accumulators)


def _find_accumulators(emitter: Emitter) -> set[Value]:
    if not any(emitter.kernel.walk(ir.WarpgroupMma)):
        return set()
    owners: set[Value] = set()

    def visit(block: ir.Block) -> dict[Value, int]:
        """The most uses of each outer value on any one way through the block."""
        uses: dict[Value, int] = {}
        for op in block.ops:
            inner = [visit(each) for each in op.blocks]
            for value in {value for counts in inner for value in counts}:
                count = max(counts.get(value, 0) for counts in inner) if isinstance(op, ir.If) else 2
                uses[value] = uses.get(value, 0) + count
            for value in op.operands:
                uses[value] = uses.get(value, 0) + 1
        for value in block.yields:
            uses[value] = uses.get(value, 0) + 1
        defined = [*block.arguments, *(result for op in block.ops for result in op.results)]
        owners.update(value for value in defined if uses.pop(value, 0) <= 1)
        return uses

    visit(emitter.kernel.body)
    found: set[Value] = set()
    for op in emitter.kernel.walk():
        if isinstance(op, ir.For | ir.While):
            found.update(value for value in (*op.carried, *op.results) if value.shape and value in owners)
        elif isinstance(op, ir.WarpgroupMma | ir.If):
            found.update(value for value in op.results if value.shape and value in owners)
        elif isinstance(op, ir.WarpgroupWait):
            found.update(result for result, value in zip(op.results, op.values) if value in found and result in owners)
    return {value for value in found if isinstance(value.type, TileType) and value.element.bits >= 16}


def inherited_accumulator(emitter: Emitter, op: ir.If, number: int) -> Value | None:
    """The accumulator from before the branch that one arm hands on, changed or not, as result `number`."""
    for block in op.blocks:
        value = block.yields[number]
        while value not in emitter.tiles and may_overwrite(emitter, value):
            if isinstance(producer := value.producer, ir.WarpgroupMma):
                value = producer.accumulator
            elif isinstance(producer, ir.WarpgroupWait):
                value = producer.values[producer.results.index(value)]
            elif isinstance(producer, ir.For):
                value = producer.initial[producer.results.index(value)]
            else:
                break
        if value in emitter.tiles and may_overwrite(emitter, value):
            return value
    return None


def _first_product(emitter: Emitter, value: Value) -> ir.WarpgroupMma | None:
    """The product that starts the chain of products and waits that ends in `value`."""
    first = None
    while may_overwrite(emitter, value):
        if isinstance(op := value.producer, ir.WarpgroupMma):
            first, value = op, op.accumulator
        elif isinstance(op, ir.WarpgroupWait):
            value = op.values[op.results.index(value)]
        else:
            return None
    return first


def _is_spent(emitter: Emitter, value: Value, earlier: set[ir.Op]) -> bool:
    """Whether only `earlier` ops use the registers of `value`, and none hands them on."""
    for user in emitter.users[value]:
        if user not in earlier:
            return False
        if isinstance(user, ir.WarpgroupWait):
            if not all(_is_spent(emitter, new, earlier) for new, old in zip(user.results, user.values) if old is value):
                return False
        elif not (
            isinstance(user, ir.Binary | ir.Fma | ir.Math) or (isinstance(user, ir.Cast) and user.element.bits < 32)
        ):
            return False
    return True


def product_that_refills(emitter: Emitter, body: ir.Block, carried: Value, yielded: Value) -> ir.WarpgroupMma | None:
    """The product that may accumulate in the registers of a carried value, because its result goes there next.

    In `total = dot(p, v, total * decay)`, the assembler would otherwise keep two sets of registers.
    """
    product = _first_product(emitter, yielded)
    if product is None or carried.element is not ir.f32 or product not in body.ops:
        return None
    return product if _is_spent(emitter, carried, set(body.ops[: body.ops.index(product)])) else None
