"""An mbarrier as plain arithmetic on its 64 bits.

From the top they hold the bytes awaited (22 bits, which may wrap below zero), the phase's parity, the arrivals that a
phase takes (20 bits), and those that this one still lacks (21 bits, whose highest shows that too many have come).
"""

from __future__ import annotations

from collections.abc import Sequence

from tegula import ir
from tegula.ir import Builder, Value, i64

_COUNT_SHIFT, _PHASE_SHIFT, _BYTES_SHIFT = 21, 41, 42
_COUNT_MASK = (1 << 20) - 1
_LACKING = -1 << _BYTES_SHIFT | (1 << _COUNT_SHIFT) - 1
DEADLOCK = "deadlock: nothing can end this wait"


def _word(builder: Builder, barrier: Value) -> Value:
    return builder.emit(ir.Bitcast(barrier, ir.PointerType(i64, "shared")))


def initialize(builder: Builder, barrier: Value, count: int) -> None:
    builder.append(ir.Store(_word(builder, barrier), builder.constant(count << _COUNT_SHIFT | count, i64)))


def signal(builder: Builder, barrier: Value, arrivals: int, nbytes: int) -> None:
    """Arrive, and await `nbytes` more; a negative number of bytes has landed."""
    word = _word(builder, barrier)
    state = builder.binary("add", builder.emit(ir.Load(word)), (nbytes << _BYTES_SHIFT) - arrivals)
    if arrivals:
        fits = builder.compare("eq", builder.binary("and", state, _COUNT_MASK + 1), 0)
        builder.append(ir.Assert(fits, "more have arrived at the mbarrier than its count"))
    count = builder.binary("and", builder.binary("shr", state, _COUNT_SHIFT), _COUNT_MASK)
    next_phase = builder.binary("or", builder.binary("xor", state, 1 << _PHASE_SHIFT), count)
    ends = builder.compare("eq", builder.binary("and", state, _LACKING), 0)
    builder.append(ir.Store(word, builder.select(ends, next_phase, state)))


def may_pass(builder: Builder, wait: ir.MBarrierWait) -> Value:
    """Whether the phase has ended. The wait's barrier has become a pointer."""
    state = builder.emit(ir.Load(_word(builder, wait.barrier), wait.predicate))
    parity = builder.cast(builder.binary("shr", state, _PHASE_SHIFT), ir.i32)
    ended = builder.cast(builder.binary("and", builder.binary("xor", parity, wait.phase), 1), ir.i1)
    return builder.binary("or", ended, builder.emit(ir.Unary("not", wait.predicate))) if wait.predicate else ended


def assert_waits_pass(kernel: ir.Kernel) -> None:
    """With one task, and copies that finish at once, a phase that has not ended never will."""

    def rule(op: ir.Op, builder: Builder) -> Sequence[Value] | None:
        return builder.append(ir.Assert(may_pass(builder, op), DEADLOCK)) if isinstance(op, ir.MBarrierWait) else None

    ir.rewrite(kernel.body, rule)
