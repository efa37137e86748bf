"""Comparisons and selections."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tegula.ptx import TYPE_BITS
from tegula.simulator.arithmetic.floating import FLOAT_TYPES
from tegula.simulator.arithmetic.operation import UNSIGNED, Array, Modifiers, Operation
from tegula.simulator.arithmetic.rounding import FORMATS

Relation = Callable[[Array, Array], Array]

_ORDERED: dict[str, Relation] = {
    "eq": np.equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_INTEGER_RELATIONS = _ORDERED | {"ne": np.not_equal}
_INTEGER_RELATIONS |= {"lo": np.less, "ls": np.less_equal, "hi": np.greater, "hs": np.greater_equal}
_FLOAT_RELATIONS: dict[str, Relation] = {
    **_ORDERED,
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}
_JOINS: dict[str, Relation] = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}


def _relation(modifiers: Modifiers, type: str) -> Relation:
    if type not in FLOAT_TYPES:
        return _INTEGER_RELATIONS[modifiers.choice(_INTEGER_RELATIONS)]
    relation, flush = _FLOAT_RELATIONS[modifiers.choice(_FLOAT_RELATIONS)], modifiers.flag("ftz")
    if type in ("f32", "f64") and not flush:
        return relation
    format = FORMATS[type.removesuffix("x2")]
    return lambda a, b: relation(format.decode(a, flush), format.decode(b, flush))


def _outcomes(modifiers: Modifiers, both: bool) -> Operation:
    """Compare, giving one predicate, or `both`: that of each half of a pair, or else it and its opposite."""
    type = modifiers.type()
    relation, join = _relation(modifiers, type), _JOINS.get(modifiers.choice(_JOINS, ""))
    sources = (type, type, "pred") if join else (type, type)
    if not both and not join:
        return Operation(relation, "pred", sources)

    def compute(a: Array, b: Array, *other: Array) -> Array | list[Array]:
        if type.endswith("x2"):
            outcomes = [relation((a >> shift).astype(np.uint16), (b >> shift).astype(np.uint16)) for shift in (0, 16)]
        else:
            outcomes = [holds := relation(a, b), ~holds]
        if join:
            outcomes = [join(outcome, other[0]) for outcome in outcomes]
        return outcomes if both else outcomes[0]

    return Operation(compute, "pred", sources)


def predicate_pair(modifiers: Modifiers) -> Operation:
    """`setp` with two results, `p|q`."""
    return _outcomes(modifiers, both=True)


def _set(modifiers: Modifiers) -> Operation:
    result = modifiers.type()
    paired, format = any(type.endswith("x2") for type in modifiers.left), FORMATS.get(result.removesuffix("x2"))
    comparison, dtype = _outcomes(modifiers, paired), UNSIGNED[TYPE_BITS[result]]
    true = dtype.type(format.encode(np.ones(1))[0] if format else 0xFFFF if paired else np.iinfo(dtype).max)

    def compute(*operands: Array) -> Array:
        outcome = comparison.function(*operands)
        return outcome[0] * true | outcome[1] * true << 16 if paired else outcome * true

    return Operation(compute, result, comparison.sources)


def _select(modifiers: Modifiers) -> Operation:
    type = modifiers.type()
    if modifiers.name == "selp":
        return Operation(lambda a, b, first: np.where(first, a, b), type, (type, type, "pred"))
    sign, flush = modifiers.choice(("s32", "f32")), modifiers.flag("ftz")
    return Operation(
        lambda a, b, c: np.where((FORMATS["f32"].flush(c) if flush else c) >= 0, a, b), type, (type, type, sign)
    )


OPERATIONS: dict[str, Callable[[Modifiers], Operation]] = {
    "setp": lambda modifiers: _outcomes(modifiers, both=False),
    "set": _set,
    "selp": _select,
    "slct": _select,
}
