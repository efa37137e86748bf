"""Waiting on a counter in shared memory, from which barriers among some of the threads or programs are made."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tegula import ir
from tegula.language.atomics import atomic_load
from tegula.language.dtypes import int32
from tegula.language.tensors import tensor
from tegula.language.tle.buffers import ROW_MAJOR, allocate, buffered_tensor, smem
from tegula.language.tracing import current


def zeroed_counters(count: int) -> buffered_tensor:
    counters = allocate([count], int32, ROW_MAJOR, smem)
    counters.store(0)
    return counters


def wait_until_reaches(counter: tensor, goal: tensor) -> None:
    builder = current().builder
    with builder.inside(ir.Block()) as test:
        test.yields = [(atomic_load(counter) - goal < 0).handle]
    builder.append(ir.While([], test, ir.Block()))
    builder.append(ir.Barrier())


@contextmanager
def at_kernel_start() -> Iterator[None]:
    """Build ops that run before everything else, whichever branch or loop asked for them."""
    trace = current()
    assert trace.kernel is not None
    with trace.builder.inside(ir.Block()) as block:
        yield
    trace.kernel.body.ops[:0] = block.ops
