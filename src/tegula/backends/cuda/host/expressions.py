"""Evaluates the integer expressions over a kernel's parameters that the code generator leaves to the launcher.

An expression is a number, `["parameter", position]` or `[kind, type, *operands]`. For instance
`["mul", "i32", ["parameter", 3], 2]` is twice the fourth parameter, wrapped to 32 bits.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tegula.ir.types import DTYPES

Expression = int | list[Any]


def _quotient(a: int, b: int) -> int:
    """Rounds toward zero, as kernels do."""
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_ARITHMETIC: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _quotient,
    "rem": lambda a, b: a - b * _quotient(a, b),
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": lambda a, b: a << min(b % 2**32, 64),
    "shr": lambda a, b: a >> min(b % 2**32, 64),
    "select": lambda condition, a, b: a if condition else b,
    "cast": int,
}
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def evaluate(expression: Expression, arguments: Sequence[int | float]) -> int:
    if not isinstance(expression, list):
        return expression
    kind, detail, *operands = expression
    if kind == "parameter":
        return arguments[detail]  # type: ignore[return-value]
    values = [evaluate(operand, arguments) for operand in operands]
    if kind in _COMPARISONS:
        return int(_COMPARISONS[kind](*values))
    return DTYPES[detail].fit(_ARITHMETIC[kind](*values))


def parameters_in(nested: Any) -> set[int]:
    """The parameters that are read by the expressions anywhere in some metadata."""
    if isinstance(nested, dict):
        nested = list(nested.values())
    if not isinstance(nested, list):
        return set()
    if len(nested) == 2 and nested[0] == "parameter":
        return {nested[1]}
    return {position for item in nested for position in parameters_in(item)}
