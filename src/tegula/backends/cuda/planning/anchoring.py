"""Descriptors for arrays at any address, whose tensor maps the launcher can still encode in advance.

Two leading axes, with steps of 2**34 and 16 bytes, spell the array's distance from an *origin*, modulo 2**64. That is
real memory that the launcher provides, because the hardware reads it when a box lies wholly out of bounds.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tegula import ir
from tegula.backends.cuda.planning.decisions import Plan, follows_from_parameters
from tegula.ir import Builder, Kernel, MakeDescriptor, Op, Value
from tegula.passes.alignment import VECTOR_BYTES

_COORDINATE_BITS = 30
_MOST_AXES = 5


def anchor(kernel: Kernel, plan: Plan, builder: Builder, array: MakeDescriptor) -> tuple[Value, list[Value]]:
    """A descriptor that stands for `array`, which is in no block, and the offsets along its two new axes."""
    if not plan.has_origin:
        plan.speculative = plan.has_origin = True
        kernel.parameters.append(ir.Parameter("tma.origin"))
        kernel.body.arguments.append(Value(ir.TileType(ir.u64)))
    origin, size = kernel.body.arguments[-1], array.base.type.pointee.size
    units = builder.binary("shr", builder.binary("sub", builder.cast(array.base, ir.u64), origin), 4)
    high = builder.cast(builder.binary("shr", units, _COORDINATE_BITS), ir.i32)
    low = builder.binary("and", builder.cast(units, ir.i32), (1 << _COORDINATE_BITS) - 1)

    sizes = [builder.constant(1 << _COORDINATE_BITS, ir.i32)] * 2 + array.sizes
    steps = [builder.constant(step // size, ir.i64) for step in (VECTOR_BYTES << _COORDINATE_BITS, VECTOR_BYTES)]
    start = builder.cast(origin, array.base.element)
    anchored = MakeDescriptor(start, sizes, steps + array.strides, (1, 1, *array.block_shape), array.padding)
    descriptor = builder.emit(anchored)
    plan.described[descriptor] = array.base
    return descriptor, [high, low]


def access_block(builder: Builder, access: ir.DescriptorLoad | ir.DescriptorStore) -> list[Value]:
    """Append an access through an anchored descriptor, for a tile without the two new axes."""
    if isinstance(access, ir.DescriptorLoad):
        return [builder.emit(ir.Reshape(builder.emit(access), access.descriptor.shape[2:]))]
    access.value = builder.emit(ir.Reshape(access.value, access.descriptor.shape))
    return list(builder.append(access))


def anchor_descriptors(kernel: Kernel, plan: Plan) -> None:
    """A descriptor of which only the base is computed in the kernel then needs no tensor map made on the device."""

    def move(op: Op, builder: Builder) -> Sequence[Value] | None:
        if not isinstance(op, ir.DescriptorLoad | ir.DescriptorStore):
            return None
        array = op.descriptor.producer
        assert isinstance(array, MakeDescriptor)
        is_known = [follows_from_parameters(operand, kernel) for operand in array.operands]
        if is_known[0] or not all(is_known[1:]) or len(array.block_shape) + 2 > _MOST_AXES:
            return None
        descriptor, leading = anchor(kernel, plan, builder, array)
        return access_block(builder, replace(op, descriptor=descriptor, offsets=leading + op.offsets))

    if plan.may_speculate:
        ir.rewrite(kernel.body, move)
