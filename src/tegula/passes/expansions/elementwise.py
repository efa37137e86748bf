"""Picks the expansion of an elementwise op."""

from __future__ import annotations

from functools import partial

from tegula.ir import Binary, Cast, Compare, Fma, Math, Op, Unary, f32, f64
from tegula.passes.expansions.casts import convert, is_narrow
from tegula.passes.expansions.lanes import Lane, fma, where
from tegula.passes.expansions.pairs import exact_sum
from tegula.passes.expansions.registry import Expansion, find_expansion


def find_elementwise_expansion(op: Op) -> Expansion | None:
    """A function from the op's operands to its result, if there is one."""
    match op:
        case Math() if op.function != "sqrt":
            return lambda *lanes: find_expansion(op.function, op.approximate and op.dtype is f32)(*lanes)
        case Cast() if is_narrow(op.source.element) or is_narrow(op.element) or op.rounding == "rtz":
            return partial(convert, dtype=op.result.dtype, rounding=op.rounding)
        case Unary() if is_narrow(op.source.element):
            return lambda x: (x.unsigned ^ 0x8000 if op.kind == "neg" else x.unsigned & 0x7FFF).view(x.dtype)
        case Compare() if is_narrow(op.left.element):
            return lambda x, y: x.to(f32).compare(op.predicate, y.to(f32))
        case Fma() if is_narrow(op.left.element):
            return _narrow_fma
        case Binary() if is_narrow(op.left.element):  # `f32` has over twice the digits, so it changes no rounding.
            return lambda x, y: x.to(f32).binary(op.kind, y.to(f32)).to(x.dtype)
        case Binary(kind="rem") if op.left.element.is_float:
            return lambda x, y: x.call("fmod", y)
        case Binary(kind="min_nan" | "max_nan"):
            return partial(_extreme_or_nan, is_least=op.kind == "min_nan")
        case Binary(kind="mulhi"):
            from tegula.passes.expansions.integers import multiply_high

            return multiply_high
    return None


def _extreme_or_nan(x: Lane, y: Lane, is_least: bool) -> Lane:
    if y.known and y.known == y.known:  # A constant that is neither a zero nor a NaN.
        return where(x > y if is_least else x < y, y, x)
    return where((x != x) | (y != y), x + y, x.binary("min" if is_least else "max", y))


def _narrow_fma(x: Lane, y: Lane, addend: Lane) -> Lane:
    """The product is exact in `f64`. The sum is rounded to odd, so that rounding it again does no harm."""
    from tegula.passes.expansions.directed import redirect

    total = exact_sum(fma(x.to(f64), y.to(f64), -0.0), addend.to(f64))
    return redirect(total.high, total.low > 0, total.low < 0, "odd").to(x.dtype)
