"""Takes tuples, aggregates and descriptors apart into IR values and puts them together again, for control flow."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from tegula import ir
from tegula.language.compile_time import Tuple, base_value
from tegula.language.conversions import as_type, is_number, literal_type, to_tensor
from tegula.language.tensors import tensor
from tegula.language.tracing import current


def map_leaves(value: Any, change: Callable[[ir.Value], ir.Value]) -> Any:
    """A copy of `value` with each IR value in it changed."""
    match value:
        case tensor():
            return tensor(change(value.handle), value.dtype, value.named_layout)
        case ir.Value():
            return change(value)
        case tuple() | list():
            return Tuple.like(value, [map_leaves(item, change) for item in value])
        case base_value():
            twin = copy.copy(value)
            vars(twin).update({name: map_leaves(part, change) for name, part in vars(value).items()})
            return twin
    return value


def leaves(value: Any) -> list[ir.Value]:
    found: list[ir.Value] = []
    map_leaves(value, lambda leaf: found.append(leaf) or leaf)  # type: ignore[func-returns-value]
    return found


def outline(value: Any) -> Any:
    """All of `value` that is fixed at compile time. One value can take another's place if their outlines are equal."""
    match value:
        case tensor():
            return value.dtype, value.handle.type
        case ir.Value():
            return value.type
        case tuple() | list():
            return [outline(item) for item in value]
        case base_value():
            return type(value), {name: outline(part) for name, part in vars(value).items()}
    return type(value), value


def materialize(value: Any, model: Any = None) -> Any:
    """`value` with its Python numbers made run-time scalars, of the types in `model` where those can hold them."""
    if isinstance(value, Tuple):
        models = model if isinstance(model, Tuple) and len(model) == len(value) else [None] * len(value)
        return Tuple.like(value, [materialize(item, like) for item, like in zip(value, models)])
    if isinstance(value, tensor) or not is_number(value):
        return value
    if isinstance(model, tensor) and literal_type(value).kind().value <= model.dtype.kind().value:
        return as_type(value, model.dtype)
    return to_tensor(value)


def settle(value: Any, other: Any) -> Any:
    """`value`, with the numbers in which it differs from `other` made run-time scalars."""
    if isinstance(value, Tuple) and isinstance(other, Tuple) and len(value) == len(other):
        return Tuple.like(value, [settle(item, like) for item, like in zip(value, other)])
    return value if outline(value) == outline(other) else materialize(value, other)


def placeholder(like: ir.Value) -> ir.Value:
    """A value of the same type, for a path on which it is never read."""
    builder, type = current().builder, like.type
    if not isinstance(type, ir.TileType):
        return builder.emit(ir.Allocate(type.element, type.shape), type.layout)
    is_plain = isinstance(type.element, ir.DType) and not (type.element.is_float and type.element.bits == 8)
    if is_plain:
        return builder.full(0, type)
    return builder.cast(builder.full(0, type.with_element(ir.f32 if type.element.is_float else ir.i64)), type.element)


def type_text(value: Any) -> str:
    return str(value.type) if isinstance(value, tensor) and value.layout else repr(value)
