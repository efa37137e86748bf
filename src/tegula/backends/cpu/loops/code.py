"""Builds loop IR that needs no further passes: it folds, shares and hoists each op as it is made."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

from tegula import ir
from tegula.backends.cpu.loops.ops import Numbers, Reserve, Shuffle
from tegula.ir import Value, i1, i64

State = list[Value]

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "min": min,
    "max": max,
}


@dataclass
class _Scope:
    block: ir.Block
    floor: int  # The depth of the outermost scope that an op made here may move to.
    known: dict[Hashable, Value] = field(default_factory=dict)


def number_of(value: Value) -> int | None:
    """The integer in every lane of `value`, if it is a constant."""
    op = value.producer
    if type(op) is ir.Splat:
        op = op.source.producer
    return op.value if type(op) is ir.Constant and type(op.value) is int else None


class Code(ir.Builder):
    """A builder with a stack of scopes. A pure op goes to the outermost scope that its operands and the floor allow."""

    def __init__(self, block: ir.Block) -> None:
        super().__init__(block)
        self._scopes = [_Scope(block, 0)]
        self._depths = dict.fromkeys(block.arguments, 0)
        self._constants: dict[Hashable, Value] = {}
        self.alignments: dict[Value, int] = {}  # For parameters and counters, a power of two that divides them.

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    def depth_of(self, value: Value) -> int:
        return self._depths[value]

    def alignment(self, value: Value, effort: int = 8) -> int:
        """A power of two that divides an integer scalar."""
        op = value.producer
        if (number := number_of(value)) is not None:
            return number & -number or 1 << 62
        if effort and isinstance(op, ir.Cast) and op.source.element.is_integer:
            return self.alignment(op.source, effort - 1)
        if effort and isinstance(op, ir.Binary) and op.kind in ("add", "sub", "mul", "shl", "and"):
            left, right = (self.alignment(side, effort - 1) for side in (op.left, op.right))
            if op.kind == "shl":
                return left << (number_of(op.right) or 0) % value.dtype.bits
            return left * right if op.kind == "mul" else max(left, right) if op.kind == "and" else min(left, right)
        return self.alignments.get(value, 1)

    # Ops

    def append(self, op: ir.Op, types: Sequence[ir.Type] | None = None) -> tuple[Value, ...]:
        """Add an op right here, as it is."""
        return self._place(op, len(self._scopes) - 1)

    def here(self, op: ir.Op) -> Value:
        return self.append(op)[0]

    def emit(self, op: ir.Op, layout: Any = None) -> Value:
        """Add a pure op, or find a value that equals it."""
        if (folded := self._fold(op)) is not None:
            return folded
        operands = op.operands
        lowest = max([self._depths[operand] for operand in operands], default=0)
        key = (type(op), *operands, *op.attributes)
        for scope in self._scopes[lowest:]:
            if key in scope.known:
                return scope.known[key]
        depth = max(lowest, self._scopes[-1].floor)
        result = self._scopes[depth].known[key] = self._place(op, depth)[0]
        return result

    def read(self, op: ir.Op) -> Value:
        """Add a load of memory that the loops around it, up to the floor, leave as it is."""
        return self._place(op, max(self._scopes[-1].floor, *(self._depths[operand] for operand in op.operands)))[0]

    def _place(self, op: ir.Op, depth: int) -> tuple[Value, ...]:
        op.results = tuple([Value(type, op) for type in op.result_types()])
        op.location = op.location or self.location
        self._scopes[depth].block.ops.append(op)
        for result in op.results:
            self._depths[result] = depth
        return op.results

    def constant(self, number: float, dtype: ir.DType) -> Value:
        key = (repr(number), dtype)  # As text, so that NaN equals itself and the two zeros differ.
        if key not in self._constants:
            self._constants[key] = self._place(ir.Constant(dtype.fit(number), dtype), 0)[0]
        return self._constants[key]

    def number(self, number: Value | int) -> Value:
        return number if isinstance(number, Value) else self.constant(number, i64)

    def numbers(self, values: Iterable[int], dtype: ir.DType) -> Value:
        return self.emit(Numbers(tuple(map(dtype.fit, values)), dtype))

    def spread_over(self, value: Value, width: int) -> Value:
        """A scalar or a vector, as a vector."""
        return value if value.shape else self.emit(ir.Splat(value, (width,)))

    def shuffle(self, sources: Sequence[Value], picks: Iterable[int]) -> Value:
        picks = tuple(picks)
        return sources[0] if picks == tuple(range(sources[0].shape[0])) else self.emit(Shuffle(list(sources), picks))

    def offset(self, pointer: Value, count: Value | int) -> Value:
        return self.emit(ir.AddPointer(pointer, self.number(count)))

    def fold(self, kind: ir.BinaryKind, values: Iterable[Value]) -> Value:
        """Combine scalars, the outermost first, so that as much as possible is hoisted."""
        return reduce(partial(self.binary, kind), sorted(dict.fromkeys(values), key=self.depth_of))

    def all_of(self, conditions: Iterable[Value]) -> Value:
        return self.fold("and", [self.constant(1, i1), *conditions])

    def reserve(self, element: ir.Element, count: int) -> Value:
        """A new buffer. Truth values are kept as bytes."""
        return self.here(Reserve(ir.u8 if element is i1 else element, count))

    def _fold(self, op: ir.Op) -> Value | None:
        match op:
            case ir.Binary() if op.left.element.is_integer:
                return self._fold_binary(op)
            case ir.Compare() if (left := number_of(op.left)) is not None:
                if (right := number_of(op.right)) is not None:
                    return self.full(int(getattr(operator, op.predicate)(left, right)), op.left.tile.with_element(i1))
            case ir.Select() if (truth := number_of(op.condition)) is not None or op.if_true is op.if_false:
                return op.if_true if truth else op.if_false
            case ir.Cast() if op.element.is_integer and (number := number_of(op.source)) is not None:
                return self.full(number, op.source.tile.with_element(op.element))
            case ir.AddPointer() if number_of(op.offset) == 0:
                return op.pointer
        return None

    def _fold_binary(self, op: ir.Binary) -> Value | None:
        kind, left, right = op.kind, number_of(op.left), number_of(op.right)
        if left is not None and right is not None and kind in _ARITHMETIC:
            return self.full(_ARITHMETIC[kind](left, right), op.left.tile)
        if left is not None and kind in _ARITHMETIC and kind != "sub":
            op.left, op.right, left, right = op.right, op.left, right, left
        if right is None:
            is_idempotent = op.left is op.right and kind in ("and", "or", "min", "max")
            return op.left if is_idempotent or (left == 0 and kind in ("shl", "shr")) else None
        if kind == "and" and right == op.left.dtype.fit(-1):
            return op.left
        if right == 0 and kind in ("mul", "and"):
            return op.right
        if right == 0 and kind in ("add", "sub", "or", "xor", "shl", "shr"):
            return op.left
        return op.left if right == 1 and kind in ("mul", "div") else None

    # Scopes

    @contextmanager
    def scope(self, block: ir.Block, *, hoists: bool = False) -> Iterator[None]:
        """Build inside `block`. With `hoists`, what does not depend on it goes before the op that will hold it."""
        depth = len(self._scopes)
        self._scopes.append(_Scope(block, self._scopes[-1].floor if hoists else depth))
        self._depths.update(dict.fromkeys(block.arguments, depth))
        yield
        self._scopes.pop()

    @contextmanager
    def outside(self, depth: int) -> Iterator[None]:
        """Build in an enclosing scope, before the ops whose blocks are still open."""
        inner = self._scopes[depth + 1 :]
        del self._scopes[depth + 1 :]
        yield
        self._scopes += inner

    def loop(
        self,
        start: Value | int,
        stop: Value | int | Callable[[], Value],
        step: Value | int,
        state: State,
        body: Callable[[Value, State], State],
        *,
        hoists: bool = True,
    ) -> State:
        """Count in `i64`. A function for `stop` is called once the body is built, as building it may set limits."""
        start, step = self.number(start), self.number(step)
        if not callable(stop):
            first, last, stride = number_of(start), number_of(self.number(stop)), number_of(step)
            if first is not None and last is not None and stride and last <= first + stride:
                return body(start, state) if first < last else state
        block = ir.Block.taking([start.type, *(value.type for value in state)])
        self.alignments[block.arguments[0]] = min(self.alignment(start), self.alignment(step))
        with self.scope(block, hoists=hoists):
            block.yields = list(body(block.arguments[0], block.arguments[1:]))
        return list(self.append(ir.For(start, stop() if callable(stop) else self.number(stop), step, state, block)))

    def repeat(
        self, state: State, test: Callable[[State], Value], body: Callable[[State], State], *, hoists: bool = True
    ) -> State:
        testing, running = (ir.Block.taking([value.type for value in state]) for _ in range(2))
        with self.scope(testing, hoists=hoists):
            testing.yields = [test(testing.arguments)]
        with self.scope(running, hoists=hoists):
            running.yields = list(body(running.arguments))
        return list(self.append(ir.While(state, testing, running)))

    def branch(
        self, condition: Value, then: Callable[[], State | None], otherwise: Callable[[], State | None] = list
    ) -> State:
        if (truth := number_of(condition)) is not None:
            return (then() if truth else otherwise()) or []
        blocks = ir.Block(), ir.Block()
        for block, build in zip(blocks, (then, otherwise)):
            with self.scope(block):
                block.yields = list(build() or ())
        return list(self.append(ir.If(condition, *blocks)))
