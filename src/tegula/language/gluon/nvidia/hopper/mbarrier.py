"""Ampere's mbarriers, which on Hopper also count the bytes of bulk copies."""

from __future__ import annotations

from typing import Any

from tegula import ir
from tegula.language.gluon.nvidia.ampere.mbarrier import (
    allocate_mbarrier,
    arrive,
    barrier_handle,
    checked_count,
    init,
    invalidate,
    predicate,
    wait,
)
from tegula.language.gluon.shared import shared_memory_descriptor
from tegula.language.tracing import builtin, current
from tegula.layouts import MBarrierLayout

__all__ = ["MBarrierLayout", "allocate_mbarrier", "arrive", "expect", "init", "invalidate", "wait"]


@builtin
def expect(mbarrier: shared_memory_descriptor, bytes: int, pred: Any = True) -> None:
    """Arrive once, and make the phase also wait for bulk copies of so many bytes."""
    op = ir.MBarrierExpect(barrier_handle(mbarrier), checked_count(bytes, "the expected bytes"), predicate(pred))
    current().builder.append(op)
