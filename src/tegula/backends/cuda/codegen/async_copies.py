"""Lowers `cp.async`: copies from global to shared memory that each thread starts for itself."""

from __future__ import annotations

from math import prod

from tegula import ir
from tegula.backends.cuda.codegen import integers
from tegula.backends.cuda.codegen.buffers import window_of, within
from tegula.backends.cuda.codegen.emitter import Emitter, lowers
from tegula.backends.cuda.codegen.global_memory import cache_policy, record_use
from tegula.backends.cuda.codegen.packing import Transfer
from tegula.backends.cuda.codegen.shared_access import Window, addresses, writers
from tegula.backends.cuda.codegen.trace import SharedUse, Wait
from tegula.layouts import gf2
from tegula.layouts.access import VECTOR_BYTES, WORD_BYTES


def _widest(emitter: Emitter, op: ir.AsyncCopy, window: Window) -> int:
    """How many elements are neighbours both in global and in shared memory."""
    layout, widest = window.layout, 1
    for axis, side in enumerate(op.buffer.shape):
        stride, limit = (
            prod(layout.shape[axis + 1 :]),
            min(emitter.alignments.vector_length(op.pointer, op.mask, axis), side),
        )
        length = 1
        while length < limit and gf2.apply(layout.inverse, length * stride) == length:
            length *= 2
        widest = max(widest, length)
    return widest


@lowers(ir.AsyncCopy)
def _async_copy(emitter: Emitter, op: ir.AsyncCopy) -> None:
    code, (columns, pointers, _) = emitter.code, emitter.tiles[op.pointer]
    masks, window = emitter.optional(op.mask, columns, 1), window_of(emitter, op.buffer)
    access = window.plan(within(window, op.buffer.shape, columns), matrices=False, widest=_widest(emitter, op, window))
    transfer, guard = Transfer(op.buffer.element.bits, 1 << len(access.moved)), writers(emitter, access)
    record_use(emitter, op.pointer, columns, writes=False)
    emitter.starts(emitter.allocations_of(op.buffer), "copies", writes=True, is_free=op.is_free)
    if transfer.nbytes < WORD_BYTES:
        emitter.trace.append(SharedUse(emitter.allocations_of(op.buffer), None, writes=True))
    hint, policy = cache_policy(emitter, op.eviction)
    level = "cg" if transfer.nbytes == VECTOR_BYTES and op.cache != ".ca" else "ca"
    for address, hop, (first, *_) in addresses(emitter, window, access):
        if hop != 0:
            raise emitter.error("an asynchronous copy cannot write to another block's shared memory")
        target, source = code.address(address, 32), code.address(pointers[first], 64)
        if transfer.nbytes >= WORD_BYTES:
            size = "" if op.mask is None else f", {integers.select(code, masks[first], transfer.nbytes, 0, 32)}"
            code.effect(
                f"cp.async.{level}.shared.global{hint} {target}, {source}, {transfer.nbytes}{size}{policy}", guard
            )
        else:  # The instruction moves no less than a word, so this copy is done at once.
            word = code.copy(0, transfer.register_bits)
            code.define(f"ld.global{transfer.suffix} {word}, {source}", [word], masks[first])
            code.effect(f"st.shared{transfer.suffix} {target}, {word}", guard)


@lowers(ir.AsyncCommit)
def _commit(emitter: Emitter, op: ir.AsyncCommit) -> None:
    emitter.code.effect("cp.async.commit_group")


@lowers(ir.AsyncWait)
def _wait(emitter: Emitter, op: ir.AsyncWait) -> None:
    emitter.code.effect(f"cp.async.wait_group {op.pending}")
    emitter.trace.append(Wait("copies", drains=op.pending == 0))
