"""Computes what is constant, and applies identities that hold exactly, for every input."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tegula import ir
from tegula.ir import Builder, Kernel, Op, Value
from tegula.ir.evaluator.arithmetic import LANE_RULES
from tegula.ir.rewriting import constant_of, rewrite
from tegula.ir.types import DType, i1

_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "min", "max"})


def fold_constants(kernel: Kernel) -> None:
    rewrite(kernel.body, fold_op)


def fold_op(op: Op, builder: Builder) -> Sequence[Value] | None:
    """The values that can stand for the op's results, if there are simpler ones. It may simplify the op in place."""
    if (rule := _RULES.get(type(op))) is None:
        return None
    found = _evaluate(op, builder) or rule(op, builder)
    values = [found] if isinstance(found, Value) else found
    if values is None or any(new.type != old.type for new, old in zip(values, op.results)):
        return None  # A value in another layout cannot stand in.
    return values


def _has_constants(element: object) -> bool:
    return isinstance(element, DType) and (element.is_integer or element.bits > 8)


def _evaluate(op: Op, builder: Builder) -> Value | None:
    if type(op) not in LANE_RULES:
        return None
    numbers = []
    for operand in op.operands:
        # A constant does not keep a NaN's bits, so NaNs are left to run time.
        if (number := constant_of(operand)) is None or math.isnan(number):
            return None
        numbers.append(operand.dtype.numpy.type(number))
    if not _has_constants(op.result.element):
        return None
    with np.errstate(all="ignore"):
        result = LANE_RULES[type(op)](op, *numbers).item()
    return None if math.isnan(result) else builder.full(result, op.result.tile)


def _fold_unary(op: ir.Unary, builder: Builder) -> Value | None:
    inner = op.source.producer
    if isinstance(inner, ir.Unary) and inner.kind == op.kind:
        return op.source if op.kind == "abs" else inner.source
    return None


def _fold_binary(op: ir.Binary, builder: Builder) -> Value | None:
    if op.kind in _COMMUTATIVE and constant_of(op.left) is not None:
        op.left, op.right = op.right, op.left
    number, dtype = constant_of(op.right), op.left.dtype
    if dtype.is_float:
        # x + 0.0 is not x, since it turns -0.0 into 0.0.
        is_neutral_zero = number == 0 and op.kind == ("add" if math.copysign(1, number) < 0 else "sub")
        return op.left if is_neutral_zero or (number == 1 and op.kind in ("mul", "div", "div_rn")) else None
    same, all_ones = op.left is op.right, number == dtype.fit(-1)
    if (
        (number == 0 and op.kind in ("add", "sub", "or", "xor", "shl", "shr"))
        or (number == 1 and op.kind in ("mul", "div"))
        or (all_ones and op.kind == "and")
        or (same and op.kind in ("and", "or", "min", "max"))
    ):
        return op.left
    if (number == 0 and op.kind in ("mul", "and")) or (all_ones and op.kind == "or"):
        return op.right
    if (number == 1 and op.kind == "rem") or (same and op.kind in ("sub", "xor")):
        return builder.full(0, op.result.tile)
    return negate(op.left, builder) if all_ones and op.kind == "xor" else None


def negate(value: Value, builder: Builder) -> Value:
    """`value` with every bit inverted."""
    inner = value.producer
    return inner.source if isinstance(inner, ir.Unary) and inner.kind == "not" else builder.emit(ir.Unary("not", value))


def _fold_compare(op: ir.Compare, builder: Builder) -> Value | None:
    if op.left is op.right and op.left.element.is_integer:
        return builder.full(op.predicate in ("eq", "le", "ge"), op.result.tile)
    inner, number = op.left.producer, constant_of(op.right)
    flag = inner.source if isinstance(inner, ir.Cast) else op.left
    if flag.element is i1 and op.predicate in ("eq", "ne") and number in (0, 1):
        return flag if (op.predicate == "eq") == (number == 1) else negate(flag, builder)
    return None


def _fold_select(op: ir.Select, builder: Builder) -> Value | None:
    if (condition := constant_of(op.condition)) is not None:
        return op.if_true if condition else op.if_false
    if op.if_true is op.if_false:
        return op.if_true
    if op.result.element is not i1:
        return None
    match constant_of(op.if_true), constant_of(op.if_false):
        case 1, 0:
            return op.condition
        case 0, 1:
            return negate(op.condition, builder)
        case (1, 1) | (0, 0):
            return op.if_true
        case 1, None:
            return builder.binary("or", op.condition, op.if_false)
        case None, 0:
            return builder.binary("and", op.condition, op.if_true)
    return None


def _fold_bitcast(op: ir.Bitcast, builder: Builder) -> Value:
    if isinstance(inner := op.source.producer, ir.Bitcast):
        op.source = inner.source
    return op.source


def _fold_permute(op: ir.Permute, builder: Builder) -> Value | None:
    if isinstance(inner := op.source.producer, ir.Permute) and op.result.type.layout is None:
        op.source, op.order = inner.source, tuple(inner.order[axis] for axis in op.order)
    return op.source if list(op.order) == sorted(op.order) else None


def _fold_reshape(op: ir.Reshape, builder: Builder) -> Value:
    inner = op.source.producer
    if isinstance(inner, ir.Reshape | ir.ExpandDims) and inner.source.type.layout is None:
        op.source = inner.source
    return op.source


def _fold_split(op: ir.Split, builder: Builder) -> list[Value] | None:
    inner = op.source.producer
    return [inner.left, inner.right] if isinstance(inner, ir.Join) else None


def _fold_mask(op: ir.Load | ir.Store | ir.Atomic, builder: Builder) -> list[Value] | None:
    if op.mask is None or (mask := constant_of(op.mask)) is None:
        return None
    if mask:
        op.mask = None
        if isinstance(op, ir.Load):
            op.other = None
        return None
    if isinstance(op, ir.Load) and op.other is not None:
        return [op.other]
    if all(_has_constants(result.element) for result in op.results):
        return [builder.full(0, result.tile) for result in op.results]
    return None


def _fold_check(op: ir.Assert | ir.Assume, builder: Builder) -> list[Value] | None:
    return [] if constant_of(op.condition) else None


def _source(op: ir.Cast | ir.Broadcast, builder: Builder) -> Value:
    return op.source


# A rule's answer counts only if it has the result's type, so `_source` drops just the ops that change nothing.
_RULES: dict[type[Op], Callable[[Any, Builder], Value | Sequence[Value] | None]] = {
    ir.Unary: _fold_unary,
    ir.Binary: _fold_binary,
    ir.Compare: _fold_compare,
    ir.Select: _fold_select,
    ir.Cast: _source,
    ir.Bitcast: _fold_bitcast,
    ir.Promise: lambda op, builder: None,
    ir.AddPointer: lambda op, builder: op.pointer if constant_of(op.offset) == 0 else None,
    ir.Broadcast: _source,
    ir.Permute: _fold_permute,
    ir.Reshape: _fold_reshape,
    ir.Split: _fold_split,
    ir.ConvertLayout: lambda op, builder: None if op.source.type.layout is None else op.source,
    ir.Load: _fold_mask,
    ir.Store: _fold_mask,
    ir.Atomic: _fold_mask,
    ir.Assert: _fold_check,
    ir.Assume: _fold_check,
}
