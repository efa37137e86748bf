"""Takes masks apart, to find where along a row they are all true and where they have ended."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial, reduce

from tegula import ir
from tegula.backends.cpu.lowering.lanes import Lanes
from tegula.backends.cpu.lowering.positions import VIEWS, Position, look_through
from tegula.backends.cpu.lowering.sweep import Sweep
from tegula.backends.cpu.lowering.tiles import Conjunct, Tiles
from tegula.ir import Value, i1


def find_conjuncts(tiles: Tiles, mask: Value, position: Position) -> tuple[Conjunct, ...]:
    found, seen, pending = [], set(), [Conjunct(mask, position)]
    while pending:
        if (conjunct := pending.pop()) in seen:
            continue
        seen.add(conjunct)
        test, position = conjunct
        op = None if test in tiles.buffers or not test.shape else test.producer
        if isinstance(op, VIEWS):
            pending.append(Conjunct(*look_through(test, position)))
        elif isinstance(op, ir.Binary) and op.kind == "and":
            pending += [Conjunct(op.right, position), Conjunct(op.left, position)]
        else:
            found.append(conjunct)
    return tuple(found)


def _is_ready(sweep: Sweep, test: Value) -> bool:
    """Whether a test can be evaluated before the nest's own ops."""
    return not test.shape or test in sweep.tiles.buffers or sweep.tiles.facts.is_free(test)


def _comparison(sweep: Sweep, conjunct: Conjunct) -> tuple[ir.Compare, Lanes, Lanes] | None:
    test, position = conjunct
    op = test.producer
    if isinstance(op, ir.Compare) and sweep.tiles.facts.is_free(test):
        return op, sweep.at(op.left, position), sweep.at(op.right, position)
    return None


def _steady_truth(sweep: Sweep, conjunct: Conjunct) -> Value | None:
    lanes = sweep.at(*conjunct) if _is_ready(sweep, conjunct.test) else None
    return lanes if isinstance(lanes, Value) and sweep.is_steady(lanes) else None


def assume_masks(sweep: Sweep, conjuncts: Iterable[Conjunct]) -> None:
    """Keep the sweep's run to lanes where the tests hold, and let it know that they do. Some may stay open."""
    for conjunct in dict.fromkeys(conjuncts):
        comparison = _comparison(sweep, conjunct)
        is_assumed = comparison is not None and sweep.assume_comparison(*comparison)
        if is_assumed or ((truth := _steady_truth(sweep, conjunct)) is not None and sweep.assume(truth)):
            sweep.known[conjunct] = sweep.code.constant(1, i1)


def end_of_mask(sweep: Sweep, conjuncts: Iterable[Conjunct]) -> Value | None:
    """A column from which the mask is false to the end of the row, if the conditions of the sweep's run hold."""
    code, ends = sweep.code, []
    for conjunct in conjuncts:
        comparison = _comparison(sweep, conjunct)
        if (end := comparison and sweep.end_of_comparison(*comparison)) is not None:
            ends.append(end)
        elif (truth := _steady_truth(sweep, conjunct)) is not None:
            ends.append(code.select(truth, code.number(sweep.space.row_length), 0))
    return reduce(partial(code.binary, "min"), sorted(ends, key=code.depth_of)) if ends else None
