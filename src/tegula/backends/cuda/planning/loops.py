"""Finds counted loops, peels them, and runs part of a loop's body some iterations early."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tegula import ir
from tegula.ir import Block, Builder, For, Kernel, Op, Value, While
from tegula.ir.types import integer_type
from tegula.passes.cleanup.control_flow import count_trips, simplify_control_flow

PRODUCTS = (ir.Dot, ir.WarpgroupMma)
_HEAVY = (*PRODUCTS, ir.Fold, ir.Math)


def count_while_loops(kernel: Kernel) -> None:
    """`while k < stop: ...; k += step` is a `for`, whose later iterations are known in advance."""

    def count(loop: Op, builder: Builder) -> Sequence[Value] | None:
        if not isinstance(loop, While) or len(loop.test.ops) != 1:
            return None
        test = loop.test.yields[0].producer
        if not isinstance(test, ir.Compare) or test.predicate not in ("lt", "gt") or test is not loop.test.ops[0]:
            return None
        counter, stop = test.operands if test.predicate == "lt" else reversed(test.operands)
        if counter not in loop.test.arguments or stop in loop.test.arguments:
            return None
        place = loop.test.arguments.index(counter)
        match loop.body.yields[place].producer:
            case ir.Binary(kind="add", left=left, right=right) if left is loop.carried[place]:
                step = ir.constant_of(right)
            case _:
                return None
        if step is None or step <= 0 or not counter.element.is_integer or counter.element.bits < 32:
            return None
        counted = Value(counter.type)
        ir.replace_uses(loop.body, {left: counted})
        loop.body.arguments.insert(0, counted)
        start = loop.initial[place]
        return builder.append(For(start, stop, builder.constant(step, start.dtype), loop.initial, loop.body))

    if any(True for _ in kernel.walk(While)):
        ir.rewrite(kernel.body, count)


def peel_first_iterations(kernel: Kernel) -> None:
    """An iteration that branches on being the first, as in torch.compile's variances, goes before the loop."""

    def peel(loop: Op, builder: Builder) -> None:
        if not isinstance(loop, For) or (count_trips(loop) or 0) < 2 or holds(loop, PRODUCTS):
            return
        conditions = (op.condition.producer for op in loop.body.ops if isinstance(op, ir.If))
        if tests := [op for op in conditions if isinstance(op, ir.Compare) and _asks_if_first(op, loop)]:
            mapping = dict(zip(loop.body.arguments, [loop.start, *loop.initial]))
            builder.block.ops += [ir.clone_op(op, mapping) for op in loop.body.ops]
            loop.initial = [mapping.get(value, value) for value in loop.body.yields]
            loop.start = builder.binary("add", loop.start, loop.step)
            ir.replace_uses(loop.body, dict.fromkeys((test.result for test in tests), builder.constant(0, ir.i1)))
            peeled.append(loop)

    peeled: list[For] = []
    ir.rewrite(kernel.body, peel)
    if peeled:
        simplify_control_flow(kernel)


def _asks_if_first(test: ir.Compare, loop: For) -> bool:
    first = ir.constant_of(loop.start)
    return (
        test.predicate == "eq"
        and test.left is loop.counter
        and first is not None
        and ir.constant_of(test.right) == first
    )


def inputs_of(op: Op) -> list[Value]:
    """The op's operands, and what its blocks use from outside."""
    return op.operands + (ir.captured_values(op) if op.block_fields and not op.isolated else [])


def holds(op: Op, kind: type[Op] | tuple[type[Op], ...]) -> bool:
    """Whether the op is of the kind, or has one of it inside."""
    return any(True for _ in Block(ops=[op]).walk(kind))


def only_accumulates(loop: For) -> bool:
    """Whether the loop loads tiles and does plain arithmetic on them, and nothing else."""
    is_plain = all(isinstance(op, ir.Load) or (op.pure and not isinstance(op, _HEAVY)) for op in loop.body.ops)
    return is_plain and any(isinstance(op, ir.Load) for op in loop.body.ops)


def carry(loop: For | While, initial: Value) -> Value:
    """Add a carried value, and give its name in the body. The caller yields its next value."""
    loop.initial = [*loop.initial, initial]
    for block in loop.blocks:
        block.arguments.append(Value(initial.type))
    loop.results = (*loop.results, Value(initial.type, loop))
    return loop.body.arguments[-1]


class Lookahead:
    """The ops of a loop's body that the operands of `loads` need, and the carried values that those need.

    Its *state* is whether an iteration exists, that iteration's counter, and those carried values.
    """

    def __init__(self, loop: For, loads: Sequence[Op]) -> None:
        self._loop, self._loads = loop, list(loads)
        inside = set(loop.body.ops)
        following = dict(zip(loop.carried, loop.body.yields))
        needed: set[Op] = set()
        seen: set[Value] = set()
        pending = [operand for load in loads for operand in load.operands]
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            if value in following:
                pending.append(following[value])
            elif value.producer in inside and value.producer is not None:
                needed.add(value.producer)
                pending += inputs_of(value.producer)
        self.ops = [op for op in loop.body.ops if op in needed]
        self._carried = [value for value in loop.carried if value in seen]
        self._following = [following[value] for value in self._carried]
        self._initial = [first for first, value in zip(loop.initial, loop.carried) if value in seen]

    @property
    def is_light(self) -> bool:
        """Whether it is mere address arithmetic, perhaps on loaded indices."""
        return all(
            (op.pure and not isinstance(op, _HEAVY)) or (isinstance(op, ir.Load) and op.reads and op not in self._loads)
            for top in self.ops
            for op in ([top] if not isinstance(top, ir.If) else [*top.then.walk(), *top.otherwise.walk()])
        )

    def first_state(self, builder: Builder) -> list[Value]:
        loop = self._loop
        return [builder.compare("lt", loop.start, loop.stop), loop.start, *self._initial]

    def step(self, builder: Builder, state: Sequence[Value], issue: Callable[[list[Op]], None]) -> list[Value]:
        """Repeat the ops for one iteration, hand `issue` its loads, which are in no block, and give the next state."""
        exists, counter, *carried = state
        mapping = dict(zip([self._loop.counter, *self._carried], [counter, *carried]))
        for op in self.ops:
            twin = ir.clone_op(op, mapping)
            if isinstance(twin, ir.Load):
                restrict(builder, twin, exists)
            elif isinstance(twin, ir.If):
                for block in [inner for branch in twin.blocks for inner in ir.blocks_within(branch)]:
                    ir.rewrite(
                        block, lambda op, inner: restrict(inner, op, exists) if isinstance(op, ir.Load) else None
                    )
            builder.block.ops.append(twin)
        issue([ir.clone_op(load, mapping) for load in self._loads])
        unsigned = integer_type(counter.dtype.bits, signed=False)  # The counter may wrap past the end.
        left, step = (
            builder.cast(v, unsigned) for v in (builder.binary("sub", self._loop.stop, counter), self._loop.step)
        )
        exists = builder.binary("and", exists, builder.compare("gt", left, step))
        counter = builder.binary("add", counter, self._loop.step)
        return [exists, counter, *(mapping.get(value, value) for value in self._following)]


def restrict(builder: Builder, load: ir.Load, condition: Value) -> None:
    """Make the load touch nothing unless a scalar `condition` holds."""
    lanes = builder.broadcast(condition, load.pointer.shape)
    load.mask = lanes if load.mask is None else builder.binary("and", load.mask, lanes)
