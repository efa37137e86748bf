"""Delays a loop's last product by one iteration, so that it runs during the arithmetic between the next one's products.

    for ...:                              s = q @ k;  p = softmax(s)
        s = q @ k                         for the other iterations:
        p = softmax(s)            ->          s = q @ k;  total = total * decay + p @ v      (both in flight)
        total = total * decay + p @ v         p = softmax(s)                                 (needs only the first)
                                          total = total * decay + p @ v

Nothing is computed differently. The price is a second copy of the body, and registers for `p` beside `s`.
"""

from __future__ import annotations

from collections.abc import Sequence

from tegula import ir
from tegula.backends.cuda.planning import occupancy
from tegula.backends.cuda.planning.decisions import Plan
from tegula.backends.cuda.planning.loops import holds, inputs_of
from tegula.backends.cuda.planning.staging import byte_size
from tegula.backends.cuda.planning.streams import can_hold_two
from tegula.ir import Block, Builder, For, Kernel, Op, TileType, Value, WarpgroupMma
from tegula.ir.ops.buffers import View
from tegula.layouts.linear import WARP_SIZE
from tegula.passes.cleanup.control_flow import count_trips

_REPEATABLE = (View, ir.Splat, ir.Broadcast, ir.ExpandDims, ir.ConvertLayout, ir.Constant)
_FEWEST_TRIPS = 4


def rotate_products(kernel: Kernel, plan: Plan) -> None:
    def rotate(op: Op, builder: Builder) -> Sequence[Value] | None:
        if not isinstance(op, For) or (count_trips(op) or _FEWEST_TRIPS) < _FEWEST_TRIPS:
            return None
        delayed = _find_delayed(op, plan)
        return _Rotation(op, delayed).build(builder) if delayed else None

    if plan.has_producer:
        ir.rewrite(kernel.body, rotate)


def _find_delayed(loop: For, plan: Plan) -> list[Op] | None:
    """The last product, what prepares its accumulator, and the release of its slot."""
    body = loop.body
    products = [op for op in body.ops if isinstance(op, WarpgroupMma)]
    if (
        len(products) != 2
        or not isinstance(products[1].left.type, TileType)
        or any(op.max_imprecise_terms for op in products)
    ):
        return None
    first, last = products
    if last.result not in body.yields or any(op.block_fields and not op.isolated for op in body.ops):
        return None
    total = loop.carried[body.yields.index(last.result)]
    dependent, chain = {total}, []
    for op in body.ops:
        if not dependent.isdisjoint(op.operands):
            dependent.update(op.results)
            chain.append(op)
    place = body.ops.index(last)
    wait, releases = body.ops[place - 1], [op for op in body.ops[place + 1 :] if not op.pure]
    is_own_slot = isinstance(wait, ir.MBarrierWait) and len(releases) == 1 and can_hold_two(releases[0])
    is_private = chain[-1:] == [last] and sum(value in dependent for value in body.yields) == 1
    if not (is_own_slot and is_private and all(op.pure for op in chain[:-1]) and last.left not in dependent):
        return None
    if not any(holds(op, ir.Math) for op in body.ops[body.ops.index(first) : place]):
        return None
    held = byte_size(last.left) // (4 * WARP_SIZE * plan.num_warps)
    needed = occupancy.registers_needed(Block(ops=[loop], yields=list(loop.results)), plan.num_warps)
    return [*chain[:-1], last, *releases] if needed + held <= plan.consumer_registers else None


class _Rotation:
    def __init__(self, loop: For, delayed: list[Op]) -> None:
        self._loop = loop
        body = loop.body
        inside = {*body.arguments, *(result for op in body.ops for result in op.results)}
        product = next(op for op in delayed if isinstance(op, WarpgroupMma))
        self._place = body.yields.index(product.result)
        self._result, self._total = product.result, loop.carried[self._place]
        wanted, pending = set(delayed), [value for op in delayed for value in op.operands]
        handed: dict[Value, None] = {}
        while pending:
            value = pending.pop()
            if value not in inside or value is self._total or value.producer in wanted:
                continue
            if isinstance(value.producer, _REPEATABLE) and value is not product.left:
                wanted.add(value.producer)
                pending += value.producer.operands
            else:
                handed[value] = None
        self._handed = list(handed)  # From one iteration to the next.
        self._delayed = [op for op in body.ops if op in wanted]
        early = [op for op in body.ops if op not in delayed]
        # The operand's registers are free only once the delayed product is done, so they are filled last. The wait
        # for the next slot, a branch, then keeps the assembler from moving that moment up into the arithmetic.
        filling = _exclusive_chain(product.left, early, body.yields)
        early = [op for op in early if op not in filling] + filling
        cut = next(at for at, op in enumerate(early) if isinstance(op, WarpgroupMma)) + 1
        while isinstance(early[cut], ir.MBarrierArrive):
            cut += 1
        self._head, self._tail = early[:cut], early[cut:]

    def build(self, builder: Builder) -> Sequence[Value]:
        loop, count = self._loop, len(self._loop.initial)
        with builder.inside(Block()) as taken:
            state = self._iterate(builder, [loop.start, *loop.initial], None)
            with builder.inside(Block.taking([loop.counter.type, *(value.type for value in state)])) as body:
                counter = builder.binary("add", body.arguments[0], loop.step)
                body.yields = self._iterate(
                    builder, [counter, *body.arguments[1 : count + 1]], body.arguments[count + 1 :]
                )
            # Counting one step behind, a counter near the top of its type does not wrap.
            floor = builder.binary("add", builder.constant(loop.step.dtype.lowest, loop.step.dtype), loop.step)
            last = builder.binary("sub", builder.binary("max", loop.stop, floor), loop.step)
            final = builder.append(For(loop.start, last, loop.step, state, body, num_stages=1))
            taken.yields = list(final[:count])
            taken.yields[self._place] = self._catch_up(builder, final[self._place], final[count:])
        runs = builder.compare("lt", loop.start, loop.stop)
        return builder.append(ir.If(runs, taken, Block(yields=list(loop.initial))))

    def _iterate(self, builder: Builder, arguments: Sequence[Value], handed: Sequence[Value] | None) -> list[Value]:
        mapping = dict(zip(self._loop.body.arguments, arguments))
        builder.block.ops += [ir.clone_op(op, mapping) for op in self._head]
        total = mapping[self._total]
        mapping[self._result] = total if handed is None else self._catch_up(builder, total, handed)
        builder.block.ops += [ir.clone_op(op, mapping) for op in self._tail]
        return [mapping.get(value, value) for value in (*self._loop.body.yields, *self._handed)]

    def _catch_up(self, builder: Builder, total: Value, handed: Sequence[Value]) -> Value:
        mapping = {self._total: total, **dict(zip(self._handed, handed))}
        builder.block.ops += [ir.clone_op(op, mapping) for op in self._delayed]
        return mapping[self._result]


def _exclusive_chain(value: Value, ops: list[Op], yields: list[Value]) -> list[Op]:
    """The conversions that lead to `value`, as far back as nothing else uses them."""
    chain: list[Op] = []
    while isinstance(op := value.producer, ir.Cast | ir.ConvertLayout) and op in ops and value not in yields:
        if any(value in inputs_of(user) for user in ops if user not in chain):
            break
        chain.insert(0, op)
        value = op.source
    return chain
