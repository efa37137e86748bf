"""Finds, along each axis of each tile, the runs that count up by one, the runs that are equal, and what divides them.

Wide accesses follow from these. `16 * n + arange(0, 64)` has contiguity 64 and divisibility 16; compared with a
multiple of 8 by `<`, it gives a mask of constancy 8.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tegula import ir
from tegula.ir import Block, Kernel, Op, PointerType, TileType, Value

VECTOR_BYTES = 16
NON_NEGATIVE = "non-negative"
"""The hint on a division whose left side has been proved not to be negative."""
_ANY = 1 << 30  # The divisibility of zero.


class Runs(NamedTuple):
    """Facts along one axis. All are powers of two, and runs start at multiples of their length."""

    contiguity: int = 1  # Runs of this length count up by one element.
    divisibility: int = 1  # This divides the first of each such run; in bytes, for a pointer.
    constancy: int = 1  # Runs of this length are equal.

    def start_multiple(self, length: int, unit: int = 1) -> int:
        """What divides the first of each run of `length`, where counting up adds `unit`."""
        return self.divisibility if length >= self.contiguity else min(self.divisibility, length * unit)


@dataclass(frozen=True)
class Alignment:
    """What is known of one value. A scalar has one axis."""

    axes: tuple[Runs, ...]
    unit: int = 1  # The pointee's size, for a pointer.
    constant: int | None = None
    non_negative: bool = False

    @property
    def divisibility(self) -> int:
        """What divides every element."""
        return min(runs.start_multiple(1, self.unit) for runs in self.axes)

    def aligned_run(self, axis: int) -> int:
        """The length of the runs that count up from a multiple of their own length."""
        runs = self.axes[axis]
        return max(min(runs.contiguity, runs.divisibility // self.unit), 1)

    def merged(self, other: Alignment) -> Alignment:
        """What holds of a value that may be either."""
        if self == other:
            return self
        axes = tuple(_either(one, two, _ANY, self.unit) for one, two in zip(self.axes, other.axes))
        constant = self.constant if self.constant == other.constant else None
        return Alignment(axes, self.unit, constant, self.non_negative and other.non_negative)


class Alignments:
    """The facts of every value of a kernel. A value that was made after the analysis is worked out on demand."""

    def __init__(self, kernel: Kernel) -> None:
        self._known: dict[Value, Alignment] = {}
        for parameter, value in zip(kernel.parameters, kernel.body.arguments):
            self._known[value] = _uniform(value, max(parameter.divisibility, _unit(value)))
        self._visit(kernel.body)

    def __getitem__(self, value: Value) -> Alignment:
        if (known := self._known.get(value)) is None:
            rule = _RULES.get(type(value.producer))
            known = self._known[value] = rule(value.producer, self) if rule else _unknown(value)
        return known

    def vector_length(self, pointer: Value, mask: Value | None, axis: int) -> int:
        """How many neighbours along `axis` one access of at most 16 bytes may move."""
        facts = self[pointer]
        length = min(facts.aligned_run(axis), max(VECTOR_BYTES // facts.unit, 1))
        return length if mask is None else min(length, self[mask].axes[axis].constancy)

    def _visit(self, block: Block) -> None:
        for op in block.ops:
            if rule := _RULES.get(type(op)):
                self._known[op.result] = _without_wrapping(op.result, rule(op, self))
            elif isinstance(op, ir.For):
                start, step = self[op.start], self[op.step]
                multiple = min(start.divisibility, step.divisibility)
                self._known[op.counter] = _uniform(op.counter, multiple, non_negative=start.non_negative)
                self._visit_loop(op, op.initial, [op.carried], [op.body])
            elif isinstance(op, ir.While):
                self._visit_loop(op, op.initial, [op.test.arguments, op.carried], [op.test, op.body])
            elif isinstance(op, ir.If):
                self._visit(op.then)
                self._visit(op.otherwise)
                for result, one, other in zip(op.results, op.then.yields, op.otherwise.yields):
                    self._known[result] = self[one].merged(self[other])
            elif not op.isolated:
                for inner in op.blocks:
                    self._visit(inner)

    def _visit_loop(self, loop: Op, initial: list[Value], takers: list[list[Value]], blocks: list[Block]) -> None:
        # Facts only weaken, so a loop that is met again inside another starts from where it stopped.
        facts = [self[value] for value in initial]
        facts = [fact.merged(self._known.get(result, fact)) for fact, result in zip(facts, loop.results)]
        while True:
            for arguments in takers:
                self._known.update(zip(arguments, facts))
            for block in blocks:
                self._visit(block)
            weaker = [fact.merged(self[value]) for fact, value in zip(facts, blocks[-1].yields)]
            if weaker == facts:
                self._known.update(zip(loop.results, facts))
                return
            facts = weaker


def _unit(value: Value) -> int:
    return value.element.pointee.size if isinstance(value.element, PointerType) else 1


def _lowest_bit(number: int) -> int:
    return min(number & -number or _ANY, _ANY)


def _uniform(value: Value, divisibility: int, constant: int | None = None, *, non_negative: bool = False) -> Alignment:
    """The facts of a value whose lanes are all equal."""
    axes = tuple(Runs(1, divisibility, side) for side in value.shape or (1,))
    return Alignment(axes, _unit(value), constant, non_negative)


def _unknown(value: Value) -> Alignment:
    unit, unsigned = _unit(value), value.element.is_integer and not value.element.is_signed
    return Alignment((Runs(1, unit, 1),) * max(len(value.shape), 1), unit, None, unsigned)


def _without_wrapping(value: Value, facts: Alignment) -> Alignment:
    """Narrow integers do wrap in practice, which only an aligned run survives."""
    if not isinstance(value.type, TileType) or not value.element.is_integer or value.element.bits >= 32:
        return facts
    limit = 1 << value.element.bits - 1
    lengths = [min(facts.aligned_run(axis), limit) for axis in range(len(facts.axes))]
    axes = tuple(Runs(n, runs.start_multiple(n), runs.constancy) for n, runs in zip(lengths, facts.axes))
    constant = None if facts.constant is None else value.dtype.fit(facts.constant)
    return Alignment(axes, 1, constant, not value.element.is_signed)


def _either(one: Runs, other: Runs, choice: int, unit: int) -> Runs:
    """Each run of `choice` elements comes from one side or the other."""
    length = min(one.contiguity, other.contiguity, choice)
    multiple = min(one.start_multiple(length, unit), other.start_multiple(length, unit))
    return Runs(length, multiple, min(one.constancy, other.constancy, choice))


def _sum(left: Runs, right: Runs, unit: int = 1) -> Runs:
    """`right` counts elements of `unit` bytes."""
    length = max(min(left.contiguity, right.constancy), min(left.constancy, right.contiguity))
    multiple = min(left.start_multiple(length, unit), right.start_multiple(length) * unit)
    return Runs(length, multiple, min(left.constancy, right.constancy))


def _between_multiples(counting: Runs, level: Runs) -> int:
    """The length of the runs of `counting` that cross no multiple of `level`."""
    return min(counting.contiguity, counting.divisibility, level.constancy, level.start_multiple(1))


def _combine(kind: str, left: Runs, right: Runs, number: int | None, non_negative: bool) -> Runs:
    """One axis of an integer op. `number` is the right operand, if it is constant."""
    equal, one, other = min(left.constancy, right.constancy), left.start_multiple(1), right.start_multiple(1)
    match kind:
        case "add":
            return _sum(left, right)
        case "sub":
            length = min(left.contiguity, right.constancy)
            return Runs(length, min(left.start_multiple(length), other), equal)
        case "mul":
            return Runs(1, min(one * other, _ANY), equal)
        case "shl":
            return Runs(1, min(one << min(max(number or 0, 0), 30), _ANY), equal)
        case "shr" if number is not None and 0 <= number < 30:
            level = Runs(1, 1 << number, right.constancy)
            return Runs(1, max(one >> number, 1), max(equal, _between_multiples(left, level)))
        case "div":
            exact = number is not None and number > 0 and one % number == 0
            level_run = _between_multiples(left, right) if non_negative else 1
            return Runs(1, one // (number or 1) if exact else 1, max(equal, level_run))
        case "rem":
            length = _between_multiples(left, right) if non_negative else 1
            return Runs(length, min(left.start_multiple(length), other), equal)
        case "and" if number is not None and number & 1:
            length = min(left.contiguity, left.divisibility, _lowest_bit(number + 1))
            return Runs(length, left.start_multiple(length), equal)
        case "and":
            level_run = _between_multiples(left, right)
            return Runs(1, max(one, other), max(equal, level_run))
        case "or" | "xor" if (length := max(_between_multiples(left, right), _between_multiples(right, left))) > 1:
            return Runs(length, min(left.start_multiple(length), right.start_multiple(length)), equal)
        case "or" | "xor" | "min" | "max":
            return Runs(1, min(one, other), equal)
    return Runs(1, 1, equal)


def has_non_negative_left(op: ir.Binary, facts: Alignments) -> bool:
    """Signed `/` and `%` keep runs only above zero, where they do not round the other way."""
    return NON_NEGATIVE in op.hints or not op.left.element.is_signed or facts[op.left].non_negative


def _stays_non_negative(kind: str, left: bool, right: bool) -> bool:
    """Sums and products may wrap."""
    match kind:
        case "rem" | "shr":
            return left
        case "max" | "and":
            return left or right
    return kind in ("div", "min", "or", "xor") and left and right


def _binary(op: ir.Binary, facts: Alignments) -> Alignment:
    if not op.result.element.is_integer:
        return _lanewise(op, facts)
    left, right = facts[op.left], facts[op.right]
    if left.constant is not None and op.kind in ("mul", "and"):
        left, right = right, left
    if right.constant == 1 and op.kind in ("mul", "div"):
        return left
    unsigned = not op.result.element.is_signed
    above_zero = has_non_negative_left(op, facts)
    axes = tuple(_combine(op.kind, one, other, right.constant, above_zero) for one, other in zip(left.axes, right.axes))
    return Alignment(axes, 1, None, unsigned or _stays_non_negative(op.kind, left.non_negative, right.non_negative))


def _compare(op: ir.Compare, facts: Alignments) -> Alignment:
    left, right = facts[op.left], facts[op.right]
    if op.predicate in ("gt", "le"):
        left, right = right, left
    axes = []
    for one, other in zip(left.axes, right.axes):
        bounded = _between_multiples(one, other) if op.predicate not in ("eq", "ne") else 1
        axes.append(Runs(1, 1, max(min(one.constancy, other.constancy), bounded)))
    return Alignment(tuple(axes), non_negative=True)


def _select(op: ir.Select, facts: Alignments) -> Alignment:
    choice, one, other = facts[op.condition], facts[op.if_true], facts[op.if_false]
    axes = tuple(_either(a, b, c.constancy, one.unit) for a, b, c in zip(one.axes, other.axes, choice.axes))
    return Alignment(axes, one.unit, None, one.non_negative and other.non_negative)


def _lanewise(op: Op, facts: Alignments) -> Alignment:
    """Equal operands give equal results."""
    unknown = _unknown(op.result)
    if not (op.pure or op.reads):
        return unknown
    columns = zip(*(facts[operand].axes for operand in op.operands))
    axes = tuple(Runs(1, unknown.unit, min(runs.constancy for runs in column)) for column in columns)
    return replace(unknown, axes=axes)


def _cast(op: ir.Cast | ir.Bitcast, facts: Alignments) -> Alignment:
    source, target = op.source.element, op.element
    if source.is_float or target.is_float:
        return _lanewise(op, facts)
    known, unit = facts[op.source], _unit(op.result)
    if unit == known.unit:
        is_exact = source.bits < target.bits or (source.bits, source.is_signed) == (target.bits, target.is_signed)
        keeps_value = is_exact and (known.non_negative or target.is_signed)
        return known if keeps_value else replace(known, constant=None, non_negative=not target.is_signed)
    axes = (Runs(1, max(runs.start_multiple(1, known.unit), unit), runs.constancy) for runs in known.axes)
    return Alignment(tuple(axes), unit)


def _add_pointer(op: ir.AddPointer, facts: Alignments) -> Alignment:
    pointer, offset = facts[op.pointer], facts[op.offset]
    return Alignment(
        tuple(_sum(one, other, pointer.unit) for one, other in zip(pointer.axes, offset.axes)), pointer.unit
    )


def _promise(op: ir.Promise, facts: Alignments) -> Alignment:
    known, axes = facts[op.source], []
    for runs, figure, side in zip(known.axes, op.figures, op.source.shape or (1,)):
        figure = _lowest_bit(figure) if figure else 1
        if op.kind == "multiple_of":
            axes.append(runs._replace(divisibility=max(runs.divisibility, figure)))
        elif op.kind == "max_contiguous":
            axes.append(runs._replace(contiguity=max(runs.contiguity, min(figure, side))))
        else:
            axes.append(runs._replace(constancy=max(runs.constancy, min(figure, side))))
    return replace(known, axes=tuple(axes))


def _constant(op: ir.Constant, facts: Alignments) -> Alignment:
    if isinstance(op.value, float):
        return _unknown(op.result)
    return _uniform(op.result, _lowest_bit(op.value), op.value, non_negative=op.value >= 0)


def _splat(op: ir.Splat, facts: Alignments) -> Alignment:
    known = facts[op.source]
    return _uniform(op.result, known.divisibility, known.constant, non_negative=known.non_negative)


def _broadcast(op: ir.Broadcast, facts: Alignments) -> Alignment:
    known = facts[op.source]
    sides = zip(known.axes, op.source.shape, op.shape)
    return replace(known, axes=tuple(runs if old == new else runs._replace(constancy=new) for runs, old, new in sides))


def _reshape(op: ir.Reshape | ir.ExpandDims, facts: Alignments) -> Alignment:
    """An axis keeps the runs of the old axis that starts at the same row-major step."""
    known = facts[op.source]
    by_step = {step: runs for step, runs, side in zip(_steps(op.source.shape), known.axes, op.source.shape) if side > 1}
    nothing, axes = Runs(1, known.divisibility, 1), []
    for step, side in zip(_steps(op.result.shape), op.result.shape):
        runs = by_step.get(step, nothing)
        length = min(runs.contiguity, side)
        axes.append(Runs(length, runs.start_multiple(length, known.unit), min(runs.constancy, side)))
    return replace(known, axes=tuple(axes) or (nothing,))


def _steps(shape: Sequence[int]) -> list[int]:
    steps = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        steps[axis] = steps[axis + 1] * shape[axis + 1]
    return steps


def _permute(op: ir.Permute, facts: Alignments) -> Alignment:
    known = facts[op.source]
    return replace(known, axes=tuple(known.axes[axis] for axis in op.order))


_RULES: dict[type, Callable[[Any, Alignments], Alignment]] = {
    ir.Constant: _constant,
    ir.Arange: lambda op, _: Alignment((Runs(op.length, _lowest_bit(op.start), 1),), non_negative=op.start >= 0),
    ir.ProgramId: lambda op, _: _uniform(op.result, 1, non_negative=True),
    ir.NumPrograms: lambda op, _: _uniform(op.result, 1, non_negative=True),
    ir.Binary: _binary,
    ir.Compare: _compare,
    ir.Select: _select,
    ir.Cast: _cast,
    ir.Bitcast: _cast,
    ir.AddPointer: _add_pointer,
    ir.Promise: _promise,
    ir.Unary: _lanewise,
    ir.Load: _lanewise,
    ir.Splat: _splat,
    ir.Broadcast: _broadcast,
    ir.ExpandDims: _reshape,
    ir.Reshape: _reshape,
    ir.Permute: _permute,
    ir.ConvertLayout: lambda op, facts: facts[op.source],
}
