"""The notation that elementwise expansions are written in.

A `Lane` stands for every element of a tile at once, and its operators append ops. Nothing is promoted: a Python
number takes the type of the lane beside it. `a * b + c` on floats always becomes one `Fma` (of two products, the left
one is fused). That leaves a target nothing to contract, so an expansion gives the same bits everywhere.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from tegula.ir import (
    Binary,
    Bitcast,
    Builder,
    Cast,
    Compare,
    DType,
    Fma,
    Math,
    Op,
    Select,
    Splat,
    TileType,
    Unary,
    Value,
    i1,
)
from tegula.ir.ops.arithmetic import BinaryKind, Predicate
from tegula.ir.rewriting import Rule, constant_of
from tegula.ir.types import integer_type


class Tracer:
    """Appends ops of one shape and layout. It offers each to `expand`, so one expansion may use another's op."""

    def __init__(self, builder: Builder, like: TileType, expand: Rule) -> None:
        self.builder = builder
        self.like = like
        self.expand = expand
        self._constants: dict[tuple[DType, str], Lane] = {}

    def emit(self, op: Op) -> Lane:
        op.results = (Value(op.result_types()[0], op),)
        op.location = self.builder.location
        if (replacements := self.expand(op, self.builder)) is not None:
            return Lane(self, replacements[0])
        self.builder.block.ops.append(op)
        return Lane(self, op.result)

    def constant(self, number: float, dtype: DType) -> Lane:
        key = dtype, repr(number)
        if key not in self._constants:
            self._constants[key] = self.spread(self.builder.constant(number, dtype))
        return self._constants[key]

    def spread(self, scalar: Value) -> Lane:
        shape = self.like.shape
        return Lane(self, self.builder.emit(Splat(scalar, shape), self.like.layout) if shape else scalar)


def _binary(kind: BinaryKind, reflected: bool = False) -> Callable[[Lane, Operand], Lane]:
    return (lambda self, other: self.like(other).binary(kind, self)) if reflected else (lambda a, b: a.binary(kind, b))


def _comparison(predicate: Predicate) -> Callable[[Lane, Any], Lane]:
    return lambda self, other: self.compare(predicate, other)


class Lane:
    __slots__ = ("_value", "dtype", "tracer")

    def __init__(self, tracer: Tracer, value: Value) -> None:
        self.tracer = tracer
        self.dtype = value.dtype
        self._value: Value | None = value

    @property
    def value(self) -> Value:
        assert self._value is not None
        return self._value

    @property
    def known(self) -> float | None:
        """The number in every lane, if it is a constant."""
        return constant_of(self.value)

    def like(self, other: Operand) -> Lane:
        """`other` as a lane; a number takes this one's type."""
        return other if isinstance(other, Lane) else self.tracer.constant(other, self.dtype)

    def binary(self, kind: BinaryKind, other: Operand) -> Lane:
        return self.tracer.emit(Binary(kind, self.value, self.like(other).value))

    def compare(self, predicate: Predicate, other: Operand) -> Lane:
        return self.tracer.emit(Compare(predicate, self.value, self.like(other).value))

    def call(self, function: str, *others: Operand, dtype: DType | None = None, approximate: bool = False) -> Lane:
        """A `Math` function of this lane and `others`, which the target lowers itself if it can."""
        arguments = [self.value, *(self.like(other).value for other in others)]
        return self.tracer.emit(Math(function, arguments, dtype or self.dtype, approximate))

    def to(self, dtype: DType, rounding: Literal["rtne", "rtz"] = "rtne") -> Lane:
        return self if dtype is self.dtype else self.tracer.emit(Cast(self.value, dtype, rounding))

    def view(self, dtype: DType) -> Lane:
        return self if dtype is self.dtype else self.tracer.emit(Bitcast(self.value, dtype))

    @property
    def signed(self) -> Lane:
        """The same bits as a signed integer."""
        return self.view(integer_type(self.dtype.bits, True))

    @property
    def unsigned(self) -> Lane:
        return self.view(integer_type(self.dtype.bits, False))

    def __bool__(self) -> bool:
        raise TypeError("a lane has no value until the kernel runs")

    def __add__(self, other: Operand) -> Lane:
        if isinstance(self, _Product):
            return fma(self.left, self.right, other)
        if isinstance(other, _Product):
            return fma(other.left, other.right, self)
        return self.binary("add", other)

    def __sub__(self, other: Operand) -> Lane:
        if isinstance(self, _Product) or isinstance(other, _Product):
            return self + -other
        return self.binary("sub", other)

    def __rsub__(self, other: float) -> Lane:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Lane:
        return _Product(self, other) if self.dtype.is_float else self.binary("mul", other)

    def __neg__(self) -> Lane:
        if isinstance(self, _Product):
            return _Product(self.left, -self.right)
        return self.tracer.emit(Unary("neg", self.value))

    def __abs__(self) -> Lane:
        return self.tracer.emit(Unary("abs", self.value))

    def __invert__(self) -> Lane:
        return self.tracer.emit(Unary("not", self.value))

    __radd__ = __add__
    __rmul__ = __mul__
    __truediv__ = _binary("div_rn")
    __rtruediv__ = _binary("div_rn", reflected=True)
    __and__ = _binary("and")
    __or__ = _binary("or")
    __xor__ = _binary("xor")
    __lshift__ = _binary("shl")
    __rshift__ = _binary("shr")
    __lt__ = _comparison("lt")
    __le__ = _comparison("le")
    __gt__ = _comparison("gt")
    __ge__ = _comparison("ge")
    __eq__ = _comparison("eq")  # type: ignore[assignment]
    __ne__ = _comparison("ne")  # type: ignore[assignment]


class _Product(Lane):
    """A float product that is appended only if something other than a sum wants it."""

    __slots__ = ("left", "right")

    def __init__(self, left: Lane, right: Operand) -> None:
        self.tracer, self.dtype, self._value = left.tracer, left.dtype, None
        self.left, self.right = left, right

    @property
    def value(self) -> Value:
        if self._value is None:
            self._value = self.left.binary("mul", self.right).value
        return self._value


Operand = Lane | float


def fma(left: Lane, right: Operand, addend: Operand) -> Lane:
    return left.tracer.emit(Fma(left.value, left.like(right).value, left.like(addend).value))


def rounded_product(left: Lane, right: Operand) -> Lane:
    """A product that is rounded even if a sum follows."""
    return fma(left, right, -0.0)


def where(condition: Lane, if_true: Operand, if_false: Operand) -> Lane:
    """At least one of the choices is a lane, and gives the type."""
    model = if_true if isinstance(if_true, Lane) else if_false
    assert isinstance(model, Lane) and condition.dtype is i1
    return model.tracer.emit(Select(condition.value, model.like(if_true).value, model.like(if_false).value))


def first_of(cases: Sequence[tuple[Lane, Operand]], otherwise: Lane) -> Lane:
    """The value of the first case whose condition holds."""
    for condition, value in reversed(cases):
        otherwise = where(condition, value, otherwise)
    return otherwise


def at_most(x: Lane, limit: float) -> Lane:
    """A NaN in `x` is kept, and so is the sign of a zero."""
    return x.binary("min_nan", limit) if x.dtype.is_float and limit else where(x > limit, limit, x)


def at_least(x: Lane, limit: float) -> Lane:
    return x.binary("max_nan", limit) if x.dtype.is_float and limit else where(x < limit, limit, x)


def clamp(x: Lane, low: float, high: float) -> Lane:
    return at_most(at_least(x, low), high)


def quotient(x: Lane, y: Lane) -> Lane:
    """`x / y` for operands in a tame range, which spares a GPU the branch to its division's slow path."""
    return x.call("quotient", y)


def is_finite(x: Lane) -> Lane:
    return abs(x) < math.inf
