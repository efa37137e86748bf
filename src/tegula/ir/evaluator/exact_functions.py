"""Reference values of the rarer `Math` functions, one Python number at a time: by fractions, or by mpmath."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import mpmath as mp
import numpy as np

from tegula.ir.functions import ROUNDINGS
from tegula.ir.ops.arithmetic import Math
from tegula.ir.types import DType, i64

Scalar = Callable[..., Any]


def find_scalar_function(op: Math) -> Scalar:
    name, source = op.function, op.arguments[0].dtype
    stem, _, rounding = name.rpartition("_")
    if name in ("llrint", "llround"):
        return partial(_to_integer, source, i64, "rn" if name == "llrint" else "away")
    if rounding in ROUNDINGS and op.dtype.is_integer:
        return partial(_to_integer, source, op.dtype, rounding)
    if rounding in ROUNDINGS:
        return partial(_directed, _EXACT_ARITHMETIC.get(stem, operator.pos), op.dtype, rounding)
    if name in _OF_INTEGERS:
        return partial(_OF_INTEGERS[name], source)
    return _remainder if name == "remainder" else partial(_special, _SPECIAL[name], op.dtype)


def _whole(x: Fraction, rounding: str) -> int:
    if rounding == "away":
        return math.trunc(x + Fraction(1 if x > 0 else -1, 2))
    return {"rn": round, "rz": math.trunc, "rd": math.floor, "ru": math.ceil}[rounding](x)  # type: ignore[operator]


def _to_integer(source: DType, dtype: DType, rounding: str, x: float) -> int:
    if math.isnan(x):
        return 1 << dtype.bits - 1 if 64 in (source.bits, dtype.bits) else 0
    return min(max(_whole(Fraction(min(max(x, -1e30), 1e30)), rounding), dtype.lowest), dtype.highest)


def _rounded(exact: Fraction, dtype: DType, rounding: str) -> float:
    """A fraction that is not zero, as a float of `dtype`."""
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    spacing = Fraction(2) ** (max(exponent, 1 - dtype.exponent_bias) - dtype.mantissa_bits)
    size, largest = abs(_whole(exact / spacing, rounding)) * spacing, float(np.finfo(dtype.numpy).max)
    outwards = rounding in ("rn", "ru" if exact > 0 else "rd")
    return (1 if exact > 0 else -1) * (float(size) if size <= largest else math.inf if outwards else largest)


def _root(x: Any) -> Any:
    """For a fraction: the root with digits to spare, and a trace more if it is not exact."""
    if not isinstance(x, Fraction):
        return np.sqrt(x)
    if x < 0:
        raise ZeroDivisionError
    scaled = int(x * 4**700)
    root = math.isqrt(scaled)
    return Fraction(2 * root + (root * root != scaled), 2**701)


_EXACT_ARITHMETIC: dict[str, Scalar] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "rcp": lambda x: 1 / x,
    "sqrt": _root,
    "fma": lambda x, y, z: x * y + z,
}


def _directed(function: Scalar, dtype: DType, rounding: str, *arguments: float) -> float:
    """Where the result is zero or an operand is not finite, nothing is rounded, and plain floats give it."""
    try:
        if exact := function(*map(Fraction, arguments)):
            return _rounded(exact, dtype, rounding)
    except (ArithmeticError, ValueError):
        pass
    # Only signs matter now, and numbers near one neither overflow nor underflow.
    plain = [np.float64(x) for x in arguments]
    if not all(map(math.isfinite, arguments)):
        plain = [np.sign(x) if math.isfinite(x) and x else x for x in plain]
    if rounding == "rd" and function in (operator.add, operator.sub, _EXACT_ARITHMETIC["fma"]):
        return -function(-plain[0], *plain[1:-1], -plain[-1])  # Opposite terms sum to -0.0 when rounding down.
    return function(*plain)


def _remainder(x: float, y: float) -> float:
    return math.nan if math.isinf(x) or y == 0 else math.remainder(x, y)


def _pattern(dtype: DType, x: int) -> str:
    return f"{x % (1 << dtype.bits):0{dtype.bits}b}"


def _byte_perm(dtype: DType, low: int, high: int, selector: int) -> int:
    source = b"".join(word.to_bytes(4, "little", signed=True) for word in (low, high))
    return int.from_bytes([source[selector >> 4 * index & 7] for index in range(4)], "little")


def _low_24_bits(dtype: DType, x: int) -> int:
    return (x + (dtype.is_signed << 23)) % 2**24 - (dtype.is_signed << 23)


_OF_INTEGERS: dict[str, Scalar] = {
    "popc": lambda dtype, x: _pattern(dtype, x).count("1"),
    "clz": lambda dtype, x: (_pattern(dtype, x) + "1").index("1"),
    "ffs": lambda dtype, x: _pattern(dtype, x)[::-1].find("1") + 1,
    "brev": lambda dtype, x: int(_pattern(dtype, x)[::-1], 2),
    "byte_perm": _byte_perm,
    "mul24": lambda dtype, x, y: _low_24_bits(dtype, x) * _low_24_bits(dtype, y),
    "hadd": lambda dtype, x, y: (x + y) // 2,
    "rhadd": lambda dtype, x, y: (x + y + 1) // 2,
    "sad": lambda dtype, x, y, addend: abs(x - y) + addend,
}


def _special(function: Scalar, dtype: DType, *arguments: float) -> float:
    if math.isnan(arguments[-1]):
        return math.nan
    with mp.workprec(120):
        value = function(*arguments)
        if isinstance(value, float) or not mp.isfinite(value) or not 2**-1074 / mp.mpf(4) < abs(value) < 2**1024:
            return float(value)
        return _rounded(int(mp.sign(value)) * Fraction(int(value.man)) * Fraction(2) ** int(value.exp), dtype, "rn")


def _erfc(x: Any) -> Any:
    return mp.erfc(min(max(x, -40), 40))


def _erfcx(x: float) -> Any:
    if x > 1e20:
        return 1 / (mp.sqrt(mp.pi) * x)
    return math.inf if x < -40 else mp.erfc(x) * mp.exp(mp.mpf(x) ** 2)


def _erfcinv(x: Any) -> Any:
    """In the tail, by Newton's method on the logarithm."""
    if not 0 <= x <= 2:
        return math.nan
    if x > 1:
        return -_erfcinv(2 - mp.mpf(x))
    if x > 0.01 or x == 0:
        return mp.erfinv(1 - mp.mpf(x))
    y = mp.sqrt(-mp.log(x))
    for _ in range(7):
        y += mp.log(mp.erfc(y) / x) * _erfcx(y) * mp.sqrt(mp.pi) / 2
    return y


def _is_pole(x: float) -> bool:
    return x <= 0 and (math.isinf(x) or x.is_integer())


def _gamma(x: float) -> Any:
    return math.copysign(math.inf, x) if x == 0 else math.nan if _is_pole(x) else mp.gamma(min(x, 200))


def _first_kind(function: Scalar, at_infinity: float, order: int, x: float) -> Any:
    if order < 0:
        return math.nan
    size = at_infinity if math.isinf(x) else function(order, abs(x))
    return (size or 0.0) * (math.copysign(1, x) if order % 2 else 1)


def _second_kind(order: int, x: float) -> Any:
    return math.nan if order < 0 or x < 0 else 0.0 if math.isinf(x) else mp.bessely(order, x)


_SPECIAL: dict[str, Scalar] = {
    "erfc": _erfc,
    "erfcx": _erfcx,
    "normcdf": lambda x: _erfc(-x / mp.sqrt(2)) / 2,
    "erfinv": lambda x: x if x == 0 else mp.erfinv(x) if abs(x) <= 1 else math.nan,
    "erfcinv": _erfcinv,
    "normcdfinv": lambda x: -mp.sqrt(2) * _erfcinv(2 * x),
    "lgamma": lambda x: math.inf if _is_pole(x) else mp.re(mp.loggamma(x)),
    "tgamma": _gamma,
    "jn": partial(_first_kind, mp.besselj, 0.0),
    "yn": _second_kind,
    **{f"j{order}": partial(_first_kind, mp.besselj, 0.0, order) for order in (0, 1)},
    **{f"y{order}": partial(_second_kind, order) for order in (0, 1)},
    **{f"cyl_bessel_i{order}": partial(_first_kind, mp.besseli, math.inf, order) for order in (0, 1)},
}
