"""Floating-point arithmetic. Approximate instructions give the correctly rounded result."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tegula.simulator.arithmetic.operation import Array, Modifiers, Operation, halves
from tegula.simulator.arithmetic.rounding import (
    FORMATS,
    Format,
    Inexact,
    by_fractions,
    exact_sum,
    fraction_root,
    fused_multiply_add,
)

FLOAT_TYPES = frozenset({"f16", "f16x2", "bf16", "bf16x2", "f32", "f64"})
MODES = ("rn", "rz", "rm", "rp")

_FORMULAS: dict[str, tuple[int, Callable[..., Any]]] = {
    "add": (2, operator.add),
    "sub": (2, operator.sub),
    "mul": (2, operator.mul),
    "fma": (3, lambda a, b, c: a * b + c),
    "div": (2, operator.truediv),
    "rcp": (1, lambda a: 1 / a),
    "sqrt": (1, np.sqrt),
    "rsqrt": (1, lambda a: 1 / np.sqrt(a)),
    "sin": (1, np.sin),
    "cos": (1, np.cos),
    "lg2": (1, np.log2),
    "ex2": (1, np.exp2),
    "tanh": (1, np.tanh),
}
_NATIVE = frozenset({"add", "sub", "mul", "div", "rcp", "sqrt"})
"""NumPy rounds these correctly, to nearest, in float32 and float64."""
_ADDENDS: dict[str, Callable[..., tuple[Array, Array]]] = {
    "add": lambda a, b: (a, b),
    "sub": lambda a, b: (a, -b),
    "fma": lambda a, b, c: (a * b, c),
}
_SINGLE_NAN = np.uint32(FORMATS["f32"].nan).view(np.float32)


def _canonical(values: Array) -> Array:
    """Give a fresh float32 array the hardware's NaN. A dot product is the cheapest way to learn that there is none."""
    if (square := values.dot(values)) != square:
        values[np.isnan(values)] = _SINGLE_NAN
    return values


def _single_fma(a: Array, b: Array, c: Array) -> Array:
    product = np.multiply(a, b, dtype=np.float64)
    total = product + c
    result = total.astype(np.float32)
    # Rounding twice goes wrong only from halfway between two float32 values.
    if np.count_nonzero((total.view(np.uint64) << 36 == 0) & (result != total)):
        result = FORMATS["f32"].round_inexact(*exact_sum(product, c.astype(np.float64)), "rn").astype(np.float32)
    return _canonical(result)


def _rounded(name: str, format: Format, mode: str) -> Callable[..., Array]:
    """Return the operation on float64 values, rounded to `format`."""
    formula = _FORMULAS[name][1]
    double = format is FORMATS["f64"]
    nearest_double = fused_multiply_add if name == "fma" else formula
    if double and mode == "rn":
        return nearest_double
    if not double and name not in _ADDENDS:
        # A product is exact in float64, and a quotient or root cannot come near enough to a narrow float to mislead.
        return lambda *values: format.round(formula(*values), mode)

    def inexact(*values: Array) -> Inexact:
        if double:
            return by_fractions(fraction_root if name == "sqrt" else formula, nearest_double(*values), *values)
        return exact_sum(*_ADDENDS[name](*values))

    def compute(*values: Array) -> Array:
        nearest, lack = inexact(*values)
        if mode == "rm" and name in _ADDENDS:  # Here alone, x - x is -0.
            a, b = _ADDENDS[name](*values)
            nearest = np.where((nearest == 0) & (lack == 0), -(-a - b), nearest)
        return format.round_inexact(nearest, lack, mode)

    return compute


def clamp(values: Array, saturate: bool, relu: bool) -> Array:
    """Apply `.sat`, which also turns NaN into 0, and `.relu`, which keeps it."""
    if saturate:
        return np.where(values > 0, np.minimum(values, 1.0), 0.0)
    return np.where(values <= 0, 0.0, values) if relu else values


def _operation(function: Callable[..., Array], type: str, arity: int) -> Operation:
    return Operation(halves(function) if type.endswith("x2") else function, type, (type,) * arity)


def _format(type: str) -> Format:
    return FORMATS[type.removesuffix("x2")]


def _arithmetic(modifiers: Modifiers) -> Operation:
    name = "fma" if modifiers.name == "mad" else modifiers.name
    type, mode = modifiers.choice(FLOAT_TYPES), modifiers.choice(MODES, "rn")
    flush, saturate, relu = modifiers.flag("ftz"), modifiers.flag("sat"), modifiers.flag("relu")
    approximate = modifiers.choice(("approx", "full"), "") == "approx"
    (arity, formula), format = _FORMULAS[name], _format(type)
    if approximate and name == "div":
        rounded: Callable[..., Array] = lambda a, b: format.round(a * format.flush(1 / b))  # noqa: E731
    elif type == "f32" and mode == "rn" and not (flush or saturate) and (name in _NATIVE or name == "fma"):
        return _operation(_single_fma if name == "fma" else lambda *held: _canonical(formula(*held)), type, arity)
    elif type == "f64" and approximate and flush:  # These see and give only the upper 32 bits.
        rounded = lambda a: _upper_word(formula(_upper_word(a)))  # noqa: E731
    else:
        rounded = _rounded(name, format.for_flushing() if flush and type != "f64" else format, mode)

    def compute(*held: Array) -> Array:
        values = clamp(rounded(*[format.decode(operand, flush) for operand in held]), saturate, relu)
        return format.encode(format.flush(values) if flush else values)

    return _operation(compute, type, arity)


def _upper_word(values: Array) -> Array:
    return (values.view(np.uint64) >> 32 << 32).view(np.float64)


def _sign(modifiers: Modifiers) -> Operation:
    type, flush = modifiers.choice(FLOAT_TYPES), modifiers.flag("ftz")
    format = _format(type)
    change = np.abs if modifiers.name == "abs" else np.negative
    if type == "f64":
        return _operation(lambda a: np.array(np.where(np.isnan(a), a, change(a))), type, 1)
    if type == "f32" and not flush:
        return _operation(lambda a: _canonical(change(a)), type, 1)
    return _operation(lambda a: format.encode(change(format.decode(a, flush))), type, 1)


def _extreme(modifiers: Modifiers) -> Operation:
    type, flush, keep_nan = modifiers.choice(FLOAT_TYPES), modifiers.flag("ftz"), modifiers.flag("NaN")
    xor_sign = modifiers.flag("xorsign") and modifiers.flag("abs")
    format, largest = _format(type), modifiers.name == "max"
    pick = (np.maximum if largest else np.minimum) if keep_nan else (np.fmax if largest else np.fmin)

    def compute(first: Array, second: Array) -> Array:
        a, b = format.decode(first, flush), format.decode(second, flush)
        if xor_sign:
            return format.encode(pick(np.abs(a), np.abs(b)) * np.copysign(1, a) * np.copysign(1, b))
        result = pick(a, b)
        if not result.all():  # -0 is less than +0.
            result = np.where((a == 0) & (b == 0), a + b if largest else -(-a - b), result)
        return format.encode(result)

    return _operation(compute, type, 2)


def _copy_sign(modifiers: Modifiers) -> Operation:
    return _operation(lambda sign, magnitude: np.copysign(magnitude, sign), modifiers.choice(("f32", "f64")), 2)


def _test(modifiers: Modifiers) -> Operation:
    type = modifiers.choice(("f32", "f64"))
    smallest = FORMATS[type].smallest_normal
    tests: dict[str, Callable[[Array], Array]] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda a: a == a,
        "notanumber": np.isnan,
        "normal": lambda a: np.isfinite(a) & ((np.abs(a) >= smallest) | (a == 0)),
        "subnormal": lambda a: (np.abs(a) < smallest) & (a != 0),
    }
    return Operation(tests[modifiers.choice(tests)], "pred", (type,))


OPERATIONS: dict[str, Callable[[Modifiers], Operation]] = {
    **dict.fromkeys([*_FORMULAS, "mad"], _arithmetic),
    "abs": _sign,
    "neg": _sign,
    "min": _extreme,
    "max": _extreme,
    "copysign": _copy_sign,
    "testp": _test,
}
