"""Builds a loop nest: a loop over rows, and up to three loops along each.

    0 ........ plain ........ stop ... general ... end ...... dead ...... row length

The plain loop runs while every mask is true and no index wraps. The general loop is right for any vector. Past `end`
every mask is false: nothing is loaded or stored, and what is left is often one number a row. Where `//`, `%` or a
lower bound can make a row plain again, the first two loops take turns.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from itertools import islice
from typing import NamedTuple

from tegula import ir
from tegula.backends.cpu.loops.code import State, number_of
from tegula.backends.cpu.lowering import memory
from tegula.backends.cpu.lowering.bypassing import bypasses
from tegula.backends.cpu.lowering.folds import Fold, plan_fold
from tegula.backends.cpu.lowering.lanes import Ramp, Run, constant_step, is_scalar
from tegula.backends.cpu.lowering.masks import assume_masks, end_of_mask, find_conjuncts
from tegula.backends.cpu.lowering.positions import bit_count, in_order, row_bits
from tegula.backends.cpu.lowering.prefetching import Stream, prefetch
from tegula.backends.cpu.lowering.sweep import Space, Sweep
from tegula.backends.cpu.lowering.tiles import Conjunct, Padding, Tiles
from tegula.ir import Value, i1

NARROWEST_ACCESS = 4  # Rows that are shorter share a vector, and are gathered.


class Detour(NamedTuple):
    """Where `condition` holds, the nest's store goes to `buffer` instead."""

    condition: Value
    buffer: Value
    is_apart: Value  # The store does not even overwrite the elements that the nest loads.


def _unrolling(op_count: int) -> int:
    """How many registers wide a vector may be. More of them hide latency, until they no longer fit."""
    return 4 if op_count <= 12 else 2 if op_count <= 100 else 1


class Nest:
    """Runs `ops` over a shape, and writes each of `outputs` to its buffer."""

    def __init__(
        self,
        tiles: Tiles,
        shape: ir.Shape,
        ops: Sequence[ir.Op],
        outputs: dict[Value, Value],
        *,
        reads: Sequence[Value] = (),
        detour: Detour | None = None,
        streams: Sequence[Stream] = (),
    ) -> None:
        self.streams = streams
        self.tiles, self.code, self.ops, self.outputs, self.detour = tiles, tiles.code, ops, outputs, detour
        self.accesses = [op for op in ops if isinstance(op, ir.Load | ir.Store)]
        order = in_order(shape)
        shaped = (op.operands[0] for op in ops if isinstance(op, ir.Load | ir.Store | ir.Fold))
        self.row_bits = min([row_bits(shape), *(row_bits(value.shape) for value in shaped)])
        self.width = self._choose_width(len(order))
        self.space = Space(tiles, order, max(self.row_bits, bit_count(self.width)), self.code.depth)
        self.folds = {op: plan_fold(op, self.space, self.width) for op in ops if isinstance(op, ir.Fold)}
        self.masks = {op.mask: find_conjuncts(tiles, op.mask, order) for op in self.accesses if op.mask}
        paddings = ((value, tiles.paddings.get(value)) for value in reads)
        self.padded = {value: found for value, found in paddings if found and found.run_bits == self.space.run_bits}
        self.has_dead_work = bool(outputs) or any(fold.needs_every_lane for fold in self.folds.values())
        self._sizes: list[int] = []
        self._live_columns = self.code.number(self.space.row_length)

    def _choose_width(self, bits: int) -> int:
        native, row = self.tiles.native_width, 1 << self.row_bits
        if self.accesses:
            return min(native, row if row >= NARROWEST_ACCESS else 1 << bits)
        unrolled = native * (1 if any(isinstance(op, ir.Scan) for op in self.ops) else _unrolling(len(self.ops)))
        return min(unrolled, max(row, native), 1 << bits)

    def build(self) -> None:
        code, zero = self.code, self.code.number(0)
        states = [fold.begin() for fold in self.folds.values()]
        self._sizes = [len(state) for state in states]
        state = code.loop(0, self.space.row_count, 1, [value for state in states for value in state], self._row)
        for fold, own in self._by_fold(state):
            fold.end(self._sweep(zero, zero), own)

    def _by_fold(self, state: State) -> list[tuple[Fold, State]]:
        values = iter(state)
        return [(fold, list(islice(values, size))) for fold, size in zip(self.folds.values(), self._sizes)]

    def _sweep(self, row: Value, column: Value) -> Sweep:
        return Sweep(self.space, self.width, row, column)

    # One row

    def _row(self, row: Value, state: State) -> State:
        code, length = self.code, self.space.row_length
        state = [value for fold, own in self._by_fold(state) for value in fold.begin_row(own)]
        survey = _Survey(self, row)
        self._live_columns = survey.end
        if not self.accesses or self.width == 1 or 1 << self.row_bits < self.width:
            state = self._general(row, code.number(0), survey.end, state, hoists=True)
        elif survey.restarts and length > self.width:
            state = self._take_turns(row, survey, state)
        else:
            state, covered = self._plain(row, Run(code.number(0), length, code.depth + 1), survey, state)
            stop = code.binary("and", covered, -survey.plain_width)
            state = self._general(row, stop, survey.end, state) if number_of(stop) != length else state
        if self.has_dead_work and number_of(survey.end) != length:
            live = state
            state = code.branch(
                code.compare("lt", survey.end, length), lambda: self._dead(row, survey, live), lambda: live
            )
        for fold, own in self._by_fold(state):
            fold.end_row(self._sweep(row, code.number(0)), own)
        return state

    def _general(self, row: Value, start: Value, stop: Value, state: State, *, hoists: bool = False) -> State:
        def body(column: Value, state: State) -> State:
            sweep = self._sweep(row, column)
            prefetch(sweep, self.streams if hoists else (), stop)
            return self._step(sweep, state)

        return self.code.loop(start, stop, self.width, state, body, hoists=hoists)

    def _plain(self, row: Value, run: Run, survey: _Survey, state: State) -> tuple[State, Value]:
        """Loop over the run's whole vectors, and give the run's length too."""
        code, origin, width = self.code, run.origin, survey.plain_width

        def body(column: Value, state: State) -> State:
            sweep = Sweep(self.space, width, row, column, run)
            prefetch(sweep, self.streams, survey.end)
            assume_masks(sweep, [conjunct for mask in self.masks.values() for conjunct in mask])
            return self._step(sweep, state)

        def run_length() -> Value:
            return Sweep(self.space, width, row, origin, run).run_length(survey.end)

        def stop() -> Value:
            return code.binary("add", origin, code.binary("and", run_length(), -width))

        if width == self.width:
            return code.loop(origin, stop, width, state, body), run_length()
        before = self._by_fold(state)
        wide = code.loop(origin, stop, width, [value for fold, own in before for value in fold.widen(own, width)], body)
        sweep = self._sweep(row, origin)
        pairs = zip(before, self._by_fold(wide))
        return [value for (fold, old), (_, new) in pairs for value in fold.narrow(sweep, old, new)], run_length()

    def _take_turns(self, row: Value, survey: _Survey, state: State) -> State:
        code, width = self.code, self.width

        def turn(state: State) -> State:
            origin, *state = state
            code.alignments[origin] = width
            state, covered = self._plain(row, Run(origin, self.space.row_length, code.depth + 1, True), survey, state)
            stop = code.binary("add", origin, code.binary("and", covered, -width))
            # One general vector gets past the end of the run, unless that is where a vector ends anyway.
            after = code.binary(
                "add", origin, code.binary("and", code.binary("add", code.binary("max", covered, 1), width - 1), -width)
            )
            return [after, *self._general(row, stop, after, state)]

        return code.repeat([code.number(0), *state], lambda state: code.compare("lt", state[0], survey.end), turn)[1:]

    def _dead(self, row: Value, survey: _Survey, state: State) -> State:
        code, space, false = self.code, self.space, self.code.constant(0, i1)
        last = Sweep(space, 1, row, code.number(space.row_length - 1))
        depth = code.depth + 1
        # A later nest works the masks out again, when buffers may have been reused.
        keeps_padding = all(
            self.tiles.facts.reads_no_buffer(conjunct.test) for mask in survey.ended for conjunct in mask
        )

        def body(column: Value, state: State) -> State:
            sweep = self._sweep(row, column)
            for value in self.padded:
                sweep[value] = last[value]
            sweep.known.update({mask[0]: false for mask in survey.ended if len(mask) == 1})
            sweep.known.update({(mask, space.order): false for mask in self.masks if self.masks[mask] in survey.ended})
            state = self._step(sweep, state)
            for value in self.outputs if keeps_padding and code.depth == depth else ():
                if isinstance(lanes := sweep[value], Value) and is_scalar(lanes) and code.depth_of(lanes) < depth:
                    self.tiles.paddings[value] = Padding(tuple(survey.ended), space.run_bits)
            return state

        return code.loop(survey.end, space.row_length, self.width, state, body)

    # One vector

    def _step(self, sweep: Sweep, state: State) -> State:
        code, order = self.code, self.space.order
        states = dict(self._by_fold(state))
        for op in self.ops:
            code.location = op.location
            if isinstance(op, ir.Load):
                self._load(sweep, op)
            elif isinstance(op, ir.Store):
                self._store(sweep, op)
            elif isinstance(op, ir.Fold):
                states[self.folds[op]] = self.folds[op].step(sweep, states[self.folds[op]])
            elif (op.result, order) not in sweep.known:
                sweep[op.result] = sweep.compute(op.result, order)
        # A buffer may be one that the nest reads, so all is read before anything is written.
        for buffer, vector in [(buffer, sweep.plain(value)) for value, buffer in self.outputs.items()]:
            memory.write_buffer(code, sweep.address(buffer, order), vector)
        return [value for own in states.values() for value in own]

    def _load(self, sweep: Sweep, op: ir.Load) -> None:
        mask = op.mask and sweep[op.mask]
        is_dead = isinstance(mask, Value) and number_of(mask) == 0
        loaded = memory.zero(self.code, op.result.element) if is_dead else memory.load(sweep, sweep[op.pointer], mask)
        has_other = mask and op.other and repr(ir.constant_of(op.other)) not in ("0", "0.0")
        sweep[op.result] = sweep.select(mask, loaded, sweep[op.other]) if has_other and mask and op.other else loaded

    def _store(self, sweep: Sweep, op: ir.Store) -> None:
        mask = op.mask and sweep[op.mask]
        if isinstance(mask, Value) and number_of(mask) == 0:
            return
        pointer = sweep[op.pointer]
        if self.detour:
            row = self.code.offset(self.detour.buffer, sweep.row_part(self.space.order))
            pointer = memory.divert(sweep, self.detour.condition, pointer, row)
        bypass = None
        if (
            sweep.run
            and isinstance(pointer, Ramp)
            and (bypass := bypasses(sweep, op.pointer, pointer, self._live_columns))
        ):
            bypass = self.code.all_of([bypass, *([self.detour.is_apart] if self.detour else [])])
        memory.store(sweep, pointer, sweep[op.value], mask, bypass)


class _Survey:
    """Looks along a row before its loops are built: where its masks end, and what kind of runs it has."""

    def __init__(self, nest: Nest, row: Value) -> None:
        code, space, length = nest.code, nest.space, nest.space.row_length
        run = Run(code.number(0), length, code.depth + 1)
        # What changes along the row stays in this block, which is dropped. What is steady is hoisted out of it.
        scratch = ir.Block.taking([row.type])
        self.ended: list[tuple[Conjunct, ...]] = []
        ends = []
        with code.scope(scratch, hoists=True):
            sweep = Sweep(space, nest.width, row, scratch.arguments[0], run)
            for mask in self._masks(nest):
                if (end := end_of_mask(sweep, mask)) is not None:
                    self.ended.append(mask)
                    ends.append(end)
            sound = code.all_of(run.conditions)
            pointers = [sweep[op.pointer] if nest.tiles.facts.is_free(op.pointer) else None for op in nest.accesses]
        self.restarts = run.wants_restarts
        self.end = code.number(length)
        if ends:
            last = reduce(partial(code.binary, "max"), ends)
            rounded = code.binary("and", code.binary("add", last, nest.width - 1), -nest.width)
            self.end = code.select(sound, code.binary("min", rounded, length), length)
        is_contiguous = all(isinstance(pointer, Ramp) and constant_step(pointer) == 1 for pointer in pointers)
        can_widen = is_contiguous and not self.restarts and all(fold.can_widen for fold in nest.folds.values())
        # What is left over after the wide vectors is slower, so rows that may be cut short should be much longer.
        widest = max(nest.width, length // 8 if ends else length)
        self.plain_width = min(nest.width * _unrolling(len(nest.ops)), widest) if can_widen else nest.width

    @staticmethod
    def _masks(nest: Nest) -> list[tuple[Conjunct, ...]]:
        """The masks that must all have ended before the rest of the row is dead."""
        if not nest.has_dead_work:
            return [nest.masks[op.mask] for op in nest.accesses if isinstance(op, ir.Store) and op.mask]
        inherited = (mask for padding in nest.padded.values() for mask in padding.masks)
        return list(dict.fromkeys([*nest.masks.values(), *inherited]))


def copy_tile(tiles: Tiles, value: Value, buffer: Value) -> None:
    """Fill a buffer with a tile that is free, a view or in another buffer."""
    Nest(tiles, value.shape, [], {value: buffer}).build()
