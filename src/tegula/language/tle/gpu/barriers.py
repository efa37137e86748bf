"""Barriers between partitions: mbarriers where a phase is named, and plain meetings where none is."""

from __future__ import annotations

import copy
from typing import Any

from tegula import ir
from tegula.language.atomics import atomic_add
from tegula.language.checks import describe, known
from tegula.language.compile_time import base_type, base_value
from tegula.language.gluon.nvidia.hopper import mbarrier
from tegula.language.gluon.shared import shared_memory_descriptor
from tegula.language.tensors import tensor
from tegula.language.tle.arguments import counted, scalar
from tegula.language.tle.buffers import buffered_tensor
from tegula.language.tle.counters import wait_until_reaches, zeroed_counters
from tegula.language.tracing import builtin, current

PENDING, READY = "pending", "ready"


class barrier_type(base_type):
    """What is fixed about an array of barriers, and which form each slot has been used in so far."""

    def __init__(self, count: int, arrivals: int, init: str, expect_bytes: int | None) -> None:
        self.count, self.arrivals, self.init, self.expect_bytes = count, arrivals, init, expect_bytes
        self.forms: dict[int, bool] = {}

    def mangle(self) -> str:
        return f"barrier{self.count}_{self.arrivals}_{self.init}_{self.expect_bytes}"


class barrier(base_value):
    """An array of barriers or, once indexed, one of them."""

    type: barrier_type

    def __init__(self, type: barrier_type, phases: shared_memory_descriptor, counters: buffered_tensor) -> None:
        self.type, self.phases, self.counters = type, phases, counters
        self.slot: int | tensor | None = None

    def __getitem__(self, index: Any) -> barrier:
        if self.slot is not None or (isinstance(index := known(index), int) and not 0 <= index < self.type.count):
            raise ValueError(f"there is no barrier {index} here")
        picked = copy.copy(self)
        picked.slot = index if isinstance(index, int) else scalar(index, "a barrier's index")
        return picked

    def phased(self) -> shared_memory_descriptor:
        return self.phases.index(self._claim(phased=True))

    def meet(self) -> tuple[tensor, tensor]:
        """Count this partition in. It gives the counter, and the value at which the round is complete.

        `arrive_count` is in threads, as for the hardware's named barriers; a count that cannot be is in partitions.
        """
        if self.type.expect_bytes or self.type.init == READY or isinstance(self.slot, tensor):
            raise ValueError("without phaseIdx, a barrier takes no expect_bytes, READY or run-time index")
        trace, needed = current(), self.type.arrivals
        counter = self.counters.pointers([scalar(self._claim(phased=False), "a barrier's index")])
        trace.builder.append(ir.Barrier())
        ticket = atomic_add(counter, 1 if needed % 32 else 32 * trace.options.num_warps, scope="cta")
        return counter, (ticket // needed + 1) * needed

    def _claim(self, phased: bool) -> int | tensor:
        slot = 0 if self.slot is None else self.slot
        if isinstance(slot, int) and self.type.forms.setdefault(slot, phased) != phased:
            raise ValueError(f"barrier {slot} is used both with and without phaseIdx")
        return slot


def checked_barrier(barr: Any) -> barrier:
    if not isinstance(barr, barrier):
        raise ValueError(f"expected a barrier from alloc_barriers, not {describe(barr)}")
    return barr


def initialised_mbarriers(count: int, arrivals: int) -> shared_memory_descriptor:
    phases = mbarrier.allocate_mbarrier(count)
    for slot in range(count):
        mbarrier.init(phases.index(slot), arrivals)
    return phases


@builtin
def alloc_barriers(
    num_barriers: int, arrive_count: int = 1, init: str = PENDING, expect_bytes: int | None = None
) -> barrier:
    """Barriers whose phases end after `arrive_count` arrivals, or when a copy of `expect_bytes` has landed.

    With `READY`, the first wait passes at once.
    """
    if init not in (PENDING, READY):
        raise ValueError(f"init must be PENDING or READY, not {describe(init)}")
    count, arrivals = counted(num_barriers, "num_barriers"), counted(arrive_count, "arrive_count")
    type = barrier_type(count, arrivals, init, None if expect_bytes is None else counted(expect_bytes, "expect_bytes"))
    return barrier(type, initialised_mbarriers(count, arrivals), zeroed_counters(count))


@builtin
def alloc_barrier(arrive_count: int = 1, init: str = PENDING, expect_bytes: int | None = None) -> barrier:
    """One barrier."""
    return alloc_barriers(1, arrive_count, init, expect_bytes)[0]


@builtin
def barrier_wait(barr: barrier, phaseIdx: Any = None) -> None:
    """Wait for phase `phaseIdx`, of which only the parity matters. Without one, arrive and wait for the others."""
    if phaseIdx is None:
        wait_until_reaches(*checked_barrier(barr).meet())
    else:
        mbarrier.wait(checked_barrier(barr).phased(), (scalar(phaseIdx, "phaseIdx") + (barr.type.init == READY)) & 1)


@builtin
def barrier_arrive(barr: barrier, arrive_count: int = 1, phaseIdx: Any = None) -> None:
    """Arrive, and go on."""
    count = counted(arrive_count, "arrive_count")
    if phaseIdx is not None:
        scalar(phaseIdx, "phaseIdx")
        mbarrier.arrive(checked_barrier(barr).phased(), count=count)
    elif count == 1:
        checked_barrier(barr).meet()
    else:
        raise ValueError("without phaseIdx, a partition arrives once")
