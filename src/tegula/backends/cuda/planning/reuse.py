"""Tells the caches about an array that a program reads in two passes, as a norm over long rows does."""

from __future__ import annotations

from collections import defaultdict

from tegula import ir
from tegula.backends.cuda.planning.decisions import Plan
from tegula.backends.cuda.planning.hazards import Hazards
from tegula.ir import Kernel


def hint_second_passes(kernel: Kernel, plan: Plan) -> None:
    """The first pass asks that its lines be kept, and the last gives them up. An author's own hints stand."""
    hazards, passes = Hazards(kernel, plan), defaultdict[object, list[tuple[ir.For, ir.Load]]](list)
    for loop in (op for op in kernel.walk(ir.For) if not hazards.is_repeated(op)):
        for load in loop.body.ops:
            if isinstance(load, ir.Load) and load.reads and load.result.shape and (roots := hazards.roots_of(load)):
                passes[roots, _span(loop), load.result.shape].append((loop, load))
    for loops, loads in (zip(*each) for each in passes.values()):
        if len(set(loops)) == len(loads) > 1 and not any(load.eviction or load.cache for load in loads):
            for load in loads:
                load.eviction = "evict_first" if load is loads[-1] else "evict_last"


def _span(loop: ir.For) -> tuple[object, ...]:
    return tuple(bound if (number := ir.constant_of(bound)) is None else number for bound in (loop.start, loop.stop))
