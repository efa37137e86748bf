"""Builds the ops that move one tile between global memory and its buffer."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from tegula import ir
from tegula.backends.cpu.loops.ops import Call, Reserve
from tegula.backends.scratchpad import costs, interface
from tegula.backends.scratchpad.boxes import Access, Box
from tegula.backends.scratchpad.planning import Plan
from tegula.ir import Builder, Value, i64


class Slot(NamedTuple):
    """A buffer and, if DMA serves it, a tag."""

    buffer: Value
    tag: Value | None = None


class TransferBuilder(Builder):
    def __init__(self, block: ir.Block, plan: Plan) -> None:
        super().__init__(block)
        self.plan = plan

    def call(self, name: str, *arguments: Value | int) -> None:
        self.append(Call(name, [each if isinstance(each, Value) else self.constant(each, i64) for each in arguments]))

    def branch(self, condition: Value, then: Callable[[], None], otherwise: Callable[[], None] = lambda: None) -> None:
        blocks = ir.Block(), ir.Block()
        for block, build in zip(blocks, (then, otherwise)):
            with self.inside(block):
                build()
        self.append(ir.If(condition, *blocks))

    def reserve(self, access: Access, tiles: int = 1) -> Value:
        return self.emit(Reserve(access.pointer.type.pointee, tiles * access.pointer.type.count))

    def lanes(self, access: Access, buffer: Value) -> Value:
        """Where each lane of an access lies in its buffer."""
        shape, box = access.pointer.shape, self.plan.box_of(access)
        pointers = self.broadcast(buffer, shape)
        for axis, side in enumerate(shape):
            step = math.prod(shape[axis + 1 :]) if box is None else 1 if axis == box.inner else box.row_length
            offsets = self.spread(self.binary("mul", self.emit(ir.Arange(0, side)), step), axis, shape)
            pointers = self.emit(ir.AddPointer(pointers, offsets))
        return pointers

    def touch(self, access: Access, buffer: Value, *, writes: bool) -> None:
        """Tell the model that the core is about to use a buffer."""
        self.call(interface.MODEL_TOUCH, buffer, access.pointer.type.count * access.pointer.type.pointee.size, writes)

    def _call_engine(self, name: str, slot: Slot, *arguments: Value | int) -> None:
        dma = self.plan.policy.hardware.dma
        assert dma and slot.tag
        self.call(name, dma.tag_space, slot.tag, *arguments)

    def start(self, access: Access, box: Box, slot: Slot) -> None:
        """Start a transfer, unless the box is empty."""
        recipe, size = self.plan.box_of(access), access.pointer.type.pointee.size
        assert recipe
        near = self.emit(ir.AddPointer(slot.buffer, box.place)), recipe.row_length * size
        far = box.first, self.binary("mul", box.stride, size)
        (to, to_stride), (source, source_stride) = (near, far) if isinstance(access, ir.Load) else (far, near)
        arguments = to, source, self.binary("mul", box.length, size), box.rows, to_stride, source_stride
        is_live = self.compare("gt", self.binary("min", box.rows, box.length), 0)
        self.branch(is_live, lambda: self._call_engine(interface.DMA_START, slot, *arguments))

    def _copy_plainly(self, access: Access, buffer: Value) -> None:
        near, is_load = self.lanes(access, buffer), isinstance(access, ir.Load)
        self.touch(access, buffer, writes=is_load)
        if is_load:
            self.append(ir.Store(near, self.emit(ir.Load(access.pointer, access.mask))))
        else:
            self.append(ir.Store(access.pointer, self.emit(ir.Load(near)), access.mask))
        self.call(interface.MODEL_WORK, *costs.access_cost(access.pointer))

    def copy(self, access: Access, slot: Slot) -> None:
        """Start a transfer if this tile is a box, and otherwise let the core copy it."""
        if recipe := self.plan.box_of(access):
            box = recipe.build(self)
            self.branch(
                box.is_box, lambda: self.start(access, box, slot), lambda: self._copy_plainly(access, slot.buffer)
            )
        else:
            self._copy_plainly(access, slot.buffer)

    def wait(self, access: Access, slot: Slot) -> None:
        if slot.tag:
            self._call_engine(interface.DMA_WAIT, slot)
        self.touch(access, slot.buffer, writes=False)  # This also keeps the buffer's memory its own until now.
