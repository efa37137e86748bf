"""Turns accesses through tensor descriptors into masked accesses through pointers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

from tegula import ir
from tegula.ir import Block, Builder, Kernel, MakeDescriptor, Op, Value, f32, i64
from tegula.ir.ops.memory import DescriptorAccess
from tegula.ir.rewriting import find_users, rewrite
from tegula.ir.types import integer_type
from tegula.passes.expansions.control import any_lane


def expand_descriptors(kernel: Kernel, keeps: Callable[[Op], bool]) -> None:
    expanded = {access for access in kernel.walk(DescriptorAccess) if not keeps(access)}
    rewrite(kernel.body, lambda op, builder: _expand_access(op, builder) if op in expanded else None)
    users = find_users(kernel.body)

    def drop_unused(op: Op, builder: Builder) -> Sequence[Value] | None:
        return op.results if isinstance(op, MakeDescriptor) and not users[op.result] else None

    rewrite(kernel.body, drop_unused)


def _addresses(made: MakeDescriptor, offsets: list[Value], builder: Builder) -> tuple[Value, Value]:
    """The block's pointers, and which of them lie within the array."""
    shape = made.block_shape
    pointers, conditions = builder.broadcast(made.base, shape), []
    for axis, (offset, size, stride) in enumerate(zip(offsets, made.sizes, made.strides)):
        line = shape[axis : axis + 1]
        index = builder.binary("add", builder.broadcast(offset, line), builder.emit(ir.Arange(0, shape[axis])))
        for condition in builder.compare("ge", index, 0), builder.compare("lt", index, builder.broadcast(size, line)):
            conditions.append(builder.spread(condition, axis, shape))
        if axis < len(shape) - 1:
            index = builder.binary("mul", builder.cast(index, i64), builder.broadcast(stride, line))
        pointers = builder.emit(ir.AddPointer(pointers, builder.spread(index, axis, shape)))
    return pointers, reduce(lambda one, other: builder.binary("and", one, other), conditions)


def _expand_access(access: Op, builder: Builder) -> Sequence[Value]:
    assert isinstance(access, DescriptorAccess)
    made = access.descriptor.producer
    assert isinstance(made, MakeDescriptor)  # The front end passes no descriptor through control flow.
    pointers, mask = _addresses(made, access.offsets, builder)
    if isinstance(access, ir.DescriptorLoad):
        padding = None
        if made.padding == "nan":
            padding = builder.broadcast(builder.cast(builder.constant(math.nan, f32), made.result.element), mask.shape)
        return [builder.emit(ir.Load(pointers, mask, padding))]
    assert isinstance(access, ir.DescriptorStore)
    if access.reduction is None:
        builder.append(ir.Store(pointers, access.value, mask))
    elif access.reduction in ("min", "max") and access.value.element.is_float:
        _reduce_by_exchange(access, made.base, pointers, mask, builder)
    else:
        builder.append(ir.Atomic(access.reduction, pointers, access.value, mask, "relaxed"))
    return []


def _reduce_by_exchange(store: ir.DescriptorStore, base: Value, pointers: Value, mask: Value, builder: Builder) -> None:
    """Floats have no atomic minimum or maximum, so compare and swap until every lane has had its way.

    That op has no mask either: a lane that is done aims at the array's start, and swaps a zero for a zero.
    """
    dtype = store.value.dtype
    bits = integer_type(dtype.bits, False)
    loop = ir.While([mask, builder.full(0, store.value.tile.with_element(bits))], Block(), Block())
    loop.test, loop.body = (Block.taking([value.type for value in loop.initial]) for _ in range(2))
    with builder.inside(loop.test):
        loop.test.yields = [any_lane(builder, loop.test.arguments[0])]
    with builder.inside(loop.body):
        pending, seen = loop.carried
        best = builder.binary("min" if store.reduction == "min" else "max", _view(builder, seen, dtype), store.value)
        aimed = builder.select(pending, pointers, builder.broadcast(base, mask.shape))
        expected, wanted = (builder.select(pending, value, 0) for value in (seen, _view(builder, best, bits)))
        found = builder.emit(ir.AtomicCas(_view(builder, aimed, ir.PointerType(bits)), expected, wanted, "relaxed"))
        loop.body.yields = [builder.binary("and", pending, builder.compare("ne", found, expected)), found]
    builder.append(loop)


def _view(builder: Builder, value: Value, element: ir.Element) -> Value:
    return builder.emit(ir.Bitcast(value, element))
