"""Reference values of the `Math` functions, which share no code with their expansions.

NumPy gives the common ones, a format wider than asked where it has one. `exact_functions` has the rest.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from tegula import locks
from tegula.ir.evaluator.conversion import Array
from tegula.ir.ops.arithmetic import Math
from tegula.ir.types import f64, i32


def evaluate_function(op: Math, arguments: list[Array]) -> Array:
    name, result_type = op.function, op.dtype.numpy
    with np.errstate(all="ignore"):
        if name in _IN_OWN_TYPE:
            return np.asarray(_IN_OWN_TYPE[name](*arguments)).astype(result_type)
        if name in _IN_WIDER_TYPE:
            wider = np.longdouble if op.dtype is f64 else np.float64
            return np.asarray(_IN_WIDER_TYPE[name](*(x.astype(wider) for x in arguments))).astype(result_type)
        with locks.compiler:  # mpmath is imported late, and all threads share its precision.
            from tegula.ir.evaluator.exact_functions import find_scalar_function

            function = find_scalar_function(op)
            values = [function(*row) for row in zip(*(np.ravel(x).tolist() for x in arguments))]
        if op.dtype.is_integer:
            values = [op.dtype.fit(value) for value in values]
        return np.array(values, result_type).reshape(np.shape(arguments[0]))


def is_vectorised(name: str) -> bool:
    return name in _IN_OWN_TYPE or name in _IN_WIDER_TYPE


def _round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.copysign(np.where(np.abs(x - whole) >= 0.5, np.abs(whole) + 1, whole), x)


def _exponent(x: Array) -> Array:
    return np.frexp(x)[1] - 1


def _sine_of_half_turns(x: Array, shift: float) -> Array:
    """Folded to within a quarter turn exactly, so that zeros are exact."""
    turned = np.fmod(np.abs(x), 2)
    nearest = np.rint(turned + shift)
    pi = np.arccos(x.dtype.type(-1))
    return np.sin((turned - (nearest - shift)) * pi) * (1 - 2 * (nearest % 2)) + 0.0


def _power(x: Array, y: Array) -> Array:
    """The x87's `pow` gets an infinite base with a huge exponent wrong."""
    return np.where(np.isinf(x), np.power(x.astype(np.float64), y.astype(np.float64)), np.power(x, y))


def _length(*sides: Array) -> Array:
    return reduce(np.hypot, sides)


def _upper_word(x: Array) -> Array:
    return (np.asarray(x).view(np.int64) & -1 << 32).view(np.float64)


_IN_OWN_TYPE: dict[str, Callable[..., Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rint": np.rint,
    "round": _round_half_away,
    "sqrt": np.sqrt,
    "rcp": np.reciprocal,
    "copysign": np.copysign,
    "signbit": np.signbit,
    "nextafter": lambda x, y: np.where(x == y, y, np.nextafter(x, y)),
    "fmod": np.fmod,
    "ldexp": np.ldexp,
    "scale": lambda x, n: np.ldexp(x, n.astype(np.int32)),
    "quotient": np.divide,
    "fdim": lambda x, y: np.where(x <= y, 0, x - y),
    "saturatef": lambda x: np.where(x > 0, np.minimum(x, 1), 0),
    "logb": lambda x: np.select([x == 0, np.isfinite(x)], [-np.inf, _exponent(x)], np.abs(x)),
    "ilogb": lambda x: np.select([np.isinf(x), np.abs(x) > 0], [i32.highest, _exponent(x)], i32.lowest),
    "rcp64h": lambda x: _upper_word(1 / _upper_word(x)),
    "double2hiint": lambda x: np.asarray(x).view(np.int64) >> 32,
    "double2loint": lambda x: np.asarray(x).view(np.int64),
    "hiloint2double": lambda high, low: (high.astype(np.int64) << 32 | low.astype(np.uint32)).view(np.float64),
}

_IN_WIDER_TYPE: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "hypot")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2")},
    **{name: getattr(np, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    "exp10": lambda x: np.power(10, x),
    "pow": _power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rsqrt_rn": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "sinpi": lambda x: _sine_of_half_turns(x, 0) * np.copysign(1, x),
    "cospi": lambda x: _sine_of_half_turns(x, 0.5),
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    **dict.fromkeys(["norm3d", "norm4d"], _length),
    **dict.fromkeys(["rhypot", "rnorm3d", "rnorm4d"], lambda *sides: 1 / _length(*sides)),
}
