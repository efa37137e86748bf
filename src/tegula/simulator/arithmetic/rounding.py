"""Floating-point formats, and results rounded to them once, in any of PTX's modes.

Values travel as float64. An inexact one is a pair: the nearest float64, and a number with the sign of what it lacks.
"""

from __future__ import annotations

import copy
import math
import sys
from collections.abc import Callable
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from tegula.simulator.arithmetic.operation import UNSIGNED, Array

Inexact = tuple[Array, Array]

TO_INTEGER: dict[str, Callable[[Array], Array]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
    "rna": lambda values: np.trunc(values + np.copysign(0.5, values)),
}
_EXPONENT_FIELD = np.uint64(0x7FF << 52)


class Format:
    """A binary floating-point format. Registers hold float32 and float64 as such, and narrower ones as their bits."""

    def __init__(
        self, numpy_name: str, width: int, precision: int, exponent_bits: int, largest: float, nan: int
    ) -> None:
        self._numpy_name = numpy_name
        self.bits = UNSIGNED[width]
        self.spacing = 2.0 ** (1 - precision)
        self.smallest_normal = self._lowest_binade = 2.0 ** (2 - 2 ** (exponent_bits - 1))
        self.largest = largest
        self.nan = nan
        """The NaN that the hardware produces, whatever NaNs went in."""

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        if hasattr(np, self._numpy_name):
            return np.dtype(self._numpy_name)
        import ml_dtypes  # Slow to import, and most kernels never need it.

        return np.dtype(getattr(ml_dtypes, self._numpy_name))

    def for_flushing(self) -> Format:
        """Return a format that keeps full precision below the smallest normal: `.ftz` rounds so before it flushes."""
        format = copy.copy(self)
        format._lowest_binade /= 2
        return format

    @cached_property
    def _values(self) -> Array:
        patterns = np.arange(256**self.dtype.itemsize).astype(self.bits)
        return patterns.view(self.dtype).astype(np.float64) * 1.0  # The product makes signalling NaNs quiet.

    def decode(self, held: Array, flush: bool = False) -> Array:
        """Return a register's values as float64; `flush` turns subnormals into zeros."""
        narrow = self.dtype.itemsize < 4
        values = self._values.take(held.view(self.bits)) if narrow else held.view(self.dtype).astype(np.float64)
        return self.flush(values) if flush else values

    def flush(self, values: Array) -> Array:
        return values * (np.abs(values) >= self.smallest_normal)

    def round(self, values: Array, mode: str = "rn") -> Array:
        """Round float64 values to this format's. Those that overflow to infinity are left beyond `largest`."""
        if self.dtype.itemsize == 8:
            return values
        binade = (values.view(np.uint64) & _EXPONENT_FIELD).view(np.float64)
        step = np.minimum(np.maximum(binade, self._lowest_binade), 2.0**1000) * self.spacing
        rounded = TO_INTEGER[mode](values / step) * step
        if mode in ("rn", "rna"):
            return rounded
        low, high = -np.inf if mode == "rm" else -self.largest, np.inf if mode == "rp" else self.largest
        return np.where(np.isinf(values), values, np.clip(rounded, low, high))

    def round_inexact(self, nearest: Array, lack: Array, mode: str) -> Array:
        if self.dtype.itemsize < 8:
            return self.round(to_odd(nearest, lack), mode)
        if mode == "rn":
            return nearest
        direction = -np.copysign(1.0, nearest) if mode == "rz" else np.array(1.0 if mode == "rp" else -1.0)
        return np.where(lack * direction > 0, np.nextafter(nearest, direction * np.inf), nearest)

    def encode(self, rounded: Array) -> Array:
        """Return what a register holds for values that need no rounding, or only the one that NumPy does."""
        if self.dtype.itemsize == 8:
            return rounded
        held = rounded.astype(self.dtype).view(self.bits)
        held[np.isnan(rounded)] = self.nan
        return held


FORMATS = {
    "f16": Format("float16", 16, 11, 5, 65504.0, 0x7FFF),
    "bf16": Format("bfloat16", 16, 8, 8, 2.0**128 - 2.0**120, 0x7FFF),
    "f32": Format("float32", 32, 24, 8, 2.0**128 - 2.0**104, 0x7FFFFFFF),
    "tf32": Format("float32", 32, 11, 8, 2.0**128 - 2.0**117, 0x7FFFE000),
    "f64": Format("float64", 64, 53, 11, sys.float_info.max, 0x7FFFFFFFFFFFFFFF),
    "e4m3": Format("float8_e4m3fn", 8, 4, 4, 448.0, 0x7F),
    "e5m2": Format("float8_e5m2", 8, 3, 5, 57344.0, 0x7F),
}


def to_odd(nearest: Array, lack: Array) -> Array:
    """Of an inexact value's two neighbours, pick the odd one: rounding that again is as good as rounding once."""
    moves = (np.abs(lack) > 0) & (nearest.view(np.uint64) & 1 == 0)
    return np.where(moves, np.nextafter(nearest, np.copysign(np.inf, lack)), nearest) if moves.any() else nearest


def exact_sum(a: Array, b: Array) -> Inexact:
    """Knuth's two-sum."""
    total = a + b
    b_share = total - a
    return total, (a - (total - b_share)) + (b - b_share)


def _split(values: Array) -> tuple[Array, Array]:
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


def fused_multiply_add(a: Array, b: Array, c: Array) -> Array:
    """Return a * b + c for float64, rounded once to nearest, by Boldo and Melquiond's method."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    product_lack = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, total_lack = exact_sum(c, product)
    fused = total + to_odd(*exact_sum(total_lack, product_lack))
    ordinary = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    result = np.where(ordinary, np.where(np.isfinite(c), fused, c), total)
    # The splitting overflows near the top of the range, and the low parts underflow near the bottom.
    extreme = ordinary & np.isfinite(c) & ~(np.isfinite(fused) & (np.abs(product) > 2.0**-900))
    if extreme.any():
        result[extreme] = by_fractions(lambda x, y, z: x * y + z, total[extreme], a[extreme], b[extreme], c[extreme])[0]
    return result


def by_fractions(function: Callable[..., Fraction], estimate: Array, *operands: Array) -> Inexact:
    """Work out float64 results one by one, exactly. `estimate` stands for zeros, infinities and NaNs."""
    nearest, lack = estimate.copy(), np.zeros_like(estimate)
    for index in np.flatnonzero(np.isfinite(operands).all(axis=0)):
        try:
            exact = function(*[Fraction(operand[index]) for operand in operands])
        except (ZeroDivisionError, ValueError):
            continue
        if abs(exact) >= 2**1024 - 2**970:
            nearest[index], lack[index] = (math.inf, -1) if exact > 0 else (-math.inf, 1)
        elif exact:
            nearest[index] = rounded = float(exact)
            lack[index] = (exact > rounded) - (exact < rounded)
    return nearest, lack


def fraction_root(value: Fraction) -> Fraction:
    """Return a number that rounds to float64 as the square root does, in every mode."""
    scaled = int(value * 4**1100)
    root = math.isqrt(scaled)
    return Fraction(2 * root + (root * root != scaled), 2**1101)
