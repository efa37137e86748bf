"""Numbers of about twice a float's precision, held as an unrounded sum of two floats."""

from __future__ import annotations

from dataclasses import dataclass

from tegula.ir import DType
from tegula.passes.expansions.coefficients import CONSTANTS
from tegula.passes.expansions.lanes import Lane, Operand, fma, rounded_product


def constant_parts(name: str, dtype: DType) -> tuple[float, float, float]:
    """Three floats of falling size whose sum is the constant."""
    return CONSTANTS[name, dtype.bits]


@dataclass(frozen=True, eq=False)
class Pair:
    high: Lane
    low: Lane

    @classmethod
    def constant(cls, name: str, like: Lane) -> Pair:
        high, low, _ = constant_parts(name, like.dtype)
        return cls(like.like(high), like.like(low))

    def __add__(self, other: Pair | Lane) -> Pair:
        if isinstance(other, Lane):
            total = exact_sum(self.high, other)
            return Pair(total.high, total.low + self.low)
        total = self + other.high
        return Pair(total.high, total.low + other.low)

    def __mul__(self, other: Pair | Lane) -> Pair:
        if isinstance(other, Lane):
            product = exact_product(self.high, other)
            return Pair(product.high, self.low * other + product.low)
        product = self * other.high
        return Pair(product.high, self.high * other.low + product.low)

    def normalised(self) -> Pair:
        """The same sum, with `low` below an ulp of `high`."""
        return ordered_sum(self.high, self.low)


def ordered_sum(larger: Lane, smaller: Lane) -> Pair:
    """A sum and its rounding error (Dekker)."""
    total = larger + smaller
    return Pair(total, smaller - (total - larger))


def exact_sum(left: Lane, right: Operand) -> Pair:
    """A sum and its rounding error, whichever term is the larger (Knuth)."""
    total = left + right
    from_right = total - left
    return Pair(total, (left - (total - from_right)) + (right - from_right))


def exact_product(left: Lane, right: Operand) -> Pair:
    product = rounded_product(left, right)
    return Pair(product, fma(left, right, -product))


def times_constant(x: Lane, name: str) -> Lane:
    """`x` times a constant, without the error of rounding that constant."""
    high, low, _ = constant_parts(name, x.dtype)
    return fma(x, high, x * low)
