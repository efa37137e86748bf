"""Removes branches and loops that decide nothing, and values that pass through them unchanged.

It folds as it goes: what `return`, `break` and `continue` become is a chain of flags, each of which settles the next.
"""

from __future__ import annotations

from collections.abc import Sequence

from tegula import ir
from tegula.ir import Block, Builder, For, If, Kernel, Op, Value, While
from tegula.ir.rewriting import constant_of, rewrite
from tegula.passes.cleanup.folding import fold_op


def simplify_control_flow(kernel: Kernel) -> None:
    rewrite(kernel.body, _simplify)


def _simplify(op: Op, builder: Builder) -> Sequence[Value] | None:
    if isinstance(op, If):
        return _simplify_branch(op, builder)
    if isinstance(op, For | While):
        return _simplify_loop(op, builder)
    return fold_op(op, builder)


def _fits(values: Sequence[Value], places: Sequence[Value]) -> bool:
    """Whether `values` can stand for `places`; the verifier lets their layouts differ while one is not chosen."""
    return all(value.type == place.type for value, place in zip(values, places, strict=True))


def _simplify_branch(op: If, builder: Builder) -> Sequence[Value] | None:
    if isinstance(inner := op.condition.producer, ir.Unary) and not op.then.ops and op.otherwise.ops:
        op.condition, op.then, op.otherwise = inner.source, op.otherwise, op.then
    if (condition := constant_of(op.condition)) is not None:
        taken = op.then if condition else op.otherwise
        if _fits(taken.yields, op.results):
            builder.block.ops += taken.ops
            return taken.yields
    inside = {result for block in op.blocks for each in block.ops for result in each.results}
    settled = [
        _choose(op.condition, pair, inside, builder) if _fits(pair, [result] * 2) else None
        for result, *pair in zip(op.results, op.then.yields, op.otherwise.yields)
    ]
    return _keep_unsettled(op, settled, builder)


def _choose(condition: Value, pair: Sequence[Value], inside: set[Value], builder: Builder) -> Value | None:
    """One of a pair of yielded values, picked without the branch, where that is cheap."""
    if pair[0] is pair[1]:
        return pair[0]
    if pair[0].shape or any(value in inside and constant_of(value) is None for value in pair):
        return None
    numbers = [constant_of(value) for value in pair]
    if_true, if_false = (v if n is None else builder.constant(n, v.dtype) for v, n in zip(pair, numbers))
    select = ir.Select(condition, if_true, if_false)
    builder.append(select)
    return (fold_op(select, builder) or select.results)[0]


def _simplify_loop(op: For | While, builder: Builder) -> Sequence[Value] | None:
    trips = count_trips(op)
    if trips == 0 and _fits(op.initial, op.results):
        return op.initial
    if trips == 1 and isinstance(op, For) and _fits(op.initial, op.carried) and _fits(op.body.yields, op.results):
        _substitute(op.body, dict(zip(op.body.arguments, [op.start, *op.initial])))
        builder.block.ops += op.body.ops
        return op.body.yields
    settled = [
        first if first.type == carried.type and (following is carried or _are_equal(following, first)) else None
        for first, carried, following in zip(op.initial, op.carried, op.body.yields)
    ]
    if any(settled):
        for block in op.blocks:
            carried = block.arguments[-len(settled) :]
            _substitute(block, {argument: value for argument, value in zip(carried, settled) if value})
    return _keep_unsettled(op, settled, builder)


def _substitute(block: Block, replacements: dict[Value, Value]) -> None:
    rewrite(block, _simplify, replacements)


def _are_equal(one: Value, other: Value) -> bool:
    return one is other or (constant_of(one) is not None and repr(constant_of(one)) == repr(constant_of(other)))


def count_trips(loop: For | While) -> int | None:
    """How often the body runs, if that is plain to see."""
    if isinstance(loop, While):
        (test,) = loop.test.yields
        first_test = dict(zip(loop.test.arguments, loop.initial)).get(test, test)
        return 0 if constant_of(first_test) == 0 and all(op.pure for op in loop.test.ops) else None
    span, step = _distance(loop.start, loop.stop), constant_of(loop.step)
    if span is not None and span <= 0:
        return 0
    return None if span is None or step is None or step <= 0 else -int(-span // step)


def _distance(start: Value, stop: Value) -> int | None:
    """`stop - start`. Like Triton, it takes the bound of `range(start, start + 64)` not to have wrapped."""
    (first_base, first), (last_base, last) = _split_constant(start), _split_constant(stop)
    return last - first if first_base is last_base else None


def _split_constant(value: Value) -> tuple[Value | None, int]:
    if (number := constant_of(value)) is not None:
        return None, int(number)
    inner = value.producer
    if isinstance(inner, ir.Binary) and inner.kind == "add" and (number := constant_of(inner.right)) is not None:
        return inner.left, int(number)
    return value, 0


def _keep_unsettled(op: If | For | While, settled: list[Value | None], builder: Builder) -> list[Value] | None:
    """Let the op give only the results for which `settled` has no value."""
    if not any(settled):
        return None
    results = [value or result for value, result in zip(settled, op.results)]
    keep_results(op, [value is None for value in settled])
    builder.block.ops.append(op)
    return results


def keep_results(op: If | For | While, kept: Sequence[bool]) -> None:
    """Drop the other results, with all that carries them."""

    def sift(values: Sequence[Value]) -> list[Value]:
        leading = len(values) - len(kept)  # A loop's counter.
        return [*values[:leading], *(value for value, keep in zip(values[leading:], kept) if keep)]

    op.results = tuple(sift(op.results))
    if isinstance(op, If):
        op.then.yields, op.otherwise.yields = sift(op.then.yields), sift(op.otherwise.yields)
        return
    op.initial, op.body.yields = sift(op.initial), sift(op.body.yields)
    for block in op.blocks:
        block.arguments = sift(block.arguments)
