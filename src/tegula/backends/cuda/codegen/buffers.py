"""Lowers buffers in shared memory. A buffer's registers are the address of its layout and the origin of its slice."""

from __future__ import annotations

from math import prod

from tegula import ir
from tegula.backends.cuda.codegen import integers
from tegula.backends.cuda.codegen.assembly import Operand
from tegula.backends.cuda.codegen.emitter import Emitter, lowers
from tegula.backends.cuda.codegen.shared_access import Window, load_tile, store_tile
from tegula.backends.cuda.codegen.trace import Allocation
from tegula.ir import Value
from tegula.ir.ops.buffers import buffer_type
from tegula.layouts import Columns, SharedLayout, gf2
from tegula.layouts.linear import along, flatten, unflatten

_SWIZZLE_PERIOD = 1024
_BULK_ALIGNMENT = 128


def layout_of(buffer: Value) -> SharedLayout:
    layout = buffer_type(buffer).layout
    assert layout, "every buffer has a layout by now"
    return layout


def _copies(buffer: Value) -> tuple[int, ...]:
    """The leading axes, which count copies of the layout."""
    return buffer.shape[: len(buffer.shape) - layout_of(buffer).rank]


def _copy_bytes(buffer: Value) -> int:
    return layout_of(buffer).num_elements * buffer.element.size


def _axis_offsets(layout: SharedLayout, axis: int) -> list[int]:
    """The offset that each bit of a coordinate along `axis` contributes."""
    return [layout.offset_of(along(axis, step, layout.rank)) for step in gf2.units(gf2.log2(layout.shape[axis]))]


def size_in_bytes(buffer: Value) -> int:
    return prod(_copies(buffer)) * _copy_bytes(buffer)


def allocation_for(buffer: Value) -> Allocation:
    size = size_in_bytes(buffer)
    natural = _copy_bytes(buffer) & -_copy_bytes(buffer)
    return Allocation(size, 16 if natural < 16 else min(max(natural, _BULK_ALIGNMENT), _SWIZZLE_PERIOD))


def window_of(emitter: Emitter, buffer: Value, layout: SharedLayout | None = None) -> Window:
    """The buffer as one layout; by default, with its copies stacked."""
    layout = layout or layout_of(buffer).stacked(buffer.shape)
    if any(map(any, layout.block)):
        emitter.publish(buffer)
    base, origin = emitter.tiles[buffer].registers
    sliced_off = (
        offset
        for axis, side in enumerate(buffer.shape[len(buffer.shape) - layout.rank :])
        for offset in _axis_offsets(layout, axis)[gf2.log2(side) :]
    )
    return Window(
        base, layout, buffer.element.size, origin, origin if isinstance(origin, int) else gf2.union(sliced_off)
    )


def within(window: Window, shape: ir.Shape, columns: Columns) -> Columns:
    """A layout of a slice's `shape`, in the flat coordinates of the whole."""
    whole = window.layout.shape
    return columns if shape == whole else columns.map(lambda flat: flatten(unflatten(flat, shape), whole))


@lowers(ir.Allocate)
def _allocate(emitter: Emitter, op: ir.Allocate) -> None:
    emitter.define(op.result, [emitter.address_of(emitter.declare(emitter.allocations[op.result])), 0])


def _skip_copies(emitter: Emitter, op: ir.BufferIndex | ir.BufferSlice, count: Value) -> None:
    base, origin = emitter.tiles[op.buffer].registers
    stride = prod(_copies(op.buffer)[1:]) * _copy_bytes(op.buffer)
    skipped = integers.multiply(emitter.code, emitter.scalar(count), stride)
    emitter.define(op.result, [integers.add(emitter.code, base, skipped), origin])


@lowers(ir.BufferIndex)
def _index(emitter: Emitter, op: ir.BufferIndex) -> None:
    _skip_copies(emitter, op, op.index)


@lowers(ir.BufferSlice)
def _slice(emitter: Emitter, op: ir.BufferSlice) -> None:
    code, leading, start = emitter.code, len(_copies(op.buffer)), emitter.scalar(op.start)
    if op.axis < leading:
        if op.axis > 0 and op.length != op.buffer.shape[op.axis]:
            raise emitter.error("of the axes that count copies of a layout, only the first can be sliced")
        _skip_copies(emitter, op, op.start)
        return
    if not gf2.is_power_of_two(op.length) or (isinstance(start, int) and start % op.length):
        raise emitter.error(f"a slice's length must be a power of two that divides its start, and {op.length} is not")
    base, origin = emitter.tiles[op.buffer].registers
    moved = integers.linear(code, start, _axis_offsets(layout_of(op.buffer), op.axis - leading))
    emitter.define(op.result, [base, integers.bitwise(code, "xor", origin, moved)])


@lowers(ir.BufferPermute, ir.BufferReshape)
def _same_memory(emitter: Emitter, op: ir.BufferPermute | ir.BufferReshape) -> None:
    emitter.define(op.result, emitter.tiles[op.buffer].registers)


@lowers(ir.BufferReinterpret)
def _reinterpret(emitter: Emitter, op: ir.BufferReinterpret) -> None:
    allocations, size = emitter.allocations_of(op.buffer), size_in_bytes(op.result)
    if size > (available := max(each.size for each in allocations)):
        raise emitter.error(f"the new view takes {size} bytes, but the buffer has only {available}")
    for allocation in allocations:
        allocation.alignment = max(allocation.alignment, allocation_for(op.result).alignment)
    window = window_of(emitter, op.buffer, layout_of(op.buffer))
    emitter.define(op.result, [window.address(emitter, window.origin), 0])


@lowers(ir.BufferAddress)
def _address(emitter: Emitter, op: ir.BufferAddress) -> None:
    code, columns, copies = emitter.code, emitter.columns(op.result), _copies(op.buffer)
    window = window_of(emitter, op.buffer, layout_of(op.buffer))
    offsets = [_axis_offsets(window.layout, axis) for axis in range(window.layout.rank)]
    is_plain = not window.origin_bits and window.layout == SharedLayout.row_major(window.layout.shape)
    pointers = []
    for place in zip(*(emitter.registers(coordinate, columns) for coordinate in op.coordinates)):
        offset: Operand = window.origin
        for index, steps in zip(place[len(copies) :], offsets):
            if is_plain:  # A sum keeps a constant term apart, and lets a pointer step past the end of a row.
                offset = integers.add(code, offset, integers.multiply(code, index, steps[0] if steps else 0))
            else:
                offset = integers.bitwise(code, "xor", offset, integers.linear(code, index, steps))
        address = window.address(emitter, offset)
        for axis, index in enumerate(place[: len(copies)]):
            address = integers.add(
                code, address, integers.multiply(code, index, prod(copies[axis + 1 :]) * _copy_bytes(op.buffer))
            )
        pointers.append(integers.index(code, 0, address, 1))
    emitter.define(op.result, pointers)


@lowers(ir.BufferLoad)
def _load(emitter: Emitter, op: ir.BufferLoad) -> None:
    window = window_of(emitter, op.buffer)
    columns = within(window, op.buffer.shape, emitter.columns(op.result))
    emitter.reads(*emitter.allocations_of(op.buffer))
    emitter.define(op.result, load_tile(emitter, window, columns, op.buffer.element.bits).registers)


@lowers(ir.BufferStore)
def _store(emitter: Emitter, op: ir.BufferStore) -> None:
    window, tile = window_of(emitter, op.buffer), emitter.tiles[op.value]
    emitter.writes(*emitter.allocations_of(op.buffer))
    store_tile(emitter, window, tile._replace(columns=within(window, op.buffer.shape, tile.columns)))


@lowers(ir.KeepAlive)
def _keep_alive(emitter: Emitter, op: ir.KeepAlive) -> None:
    emitter.keeps(*emitter.allocations_of(op.buffer))
