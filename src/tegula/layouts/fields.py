"""What the named layouts share: freezing and checking their fields, `mangle`, and the split over a cluster."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

from tegula.layouts import gf2
from tegula.layouts.linear import Bases, LayoutError, Shape, along


class Ints(tuple[Any, ...]):
    """A frozen field. Users write lists and compare fields with lists, so it equals, adds to and prints as one."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return tuple.__eq__(self, tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return tuple.__hash__(self)

    def __add__(self, other: Any) -> Any:
        return Ints((*self, *other))

    def __radd__(self, other: Any) -> Any:
        return Ints((*other, *self))

    def __repr__(self) -> str:
        return repr(list(self))


def freeze(value: Any) -> Any:
    """Unwrap constexprs, and make sequences immutable."""
    value = getattr(value, "value", value)
    if isinstance(value, Iterable) and not isinstance(value, str):
        return Ints(map(freeze, value))
    return operator.index(value) if hasattr(value, "__index__") and not isinstance(value, bool) else value


def _plain(value: Any) -> Any:
    return tuple(map(_plain, value)) if isinstance(value, tuple) else value


class NamedLayout:
    """A layout as Gluon spells it. Subclasses are frozen dataclasses that check themselves in `_validate`."""

    def __post_init__(self) -> None:
        for field in fields(self):  # type: ignore[arg-type]
            self._set(field.name, freeze(getattr(self, field.name)))
        self._validate()

    def _validate(self) -> None:
        """Raise LayoutError unless the fields make sense."""

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, freeze(value))

    def _require(self, condition: object, message: str) -> None:
        if not condition:
            raise LayoutError(f"{type(self).__name__}: {message}")

    def _require_power(self, name: str) -> None:
        value = getattr(self, name)
        self._require(
            type(value) is int and gf2.is_power_of_two(value), f"{name} must be a power of two, not {value!r}"
        )

    def _require_powers(self, name: str, values: Any, rank: int | None = None) -> None:
        valid = isinstance(values, tuple) and all(type(each) is int and gf2.is_power_of_two(each) for each in values)
        self._require(valid, f"{name} must be a list of powers of two, not {values!r}")
        self._require(rank in (None, len(values)), f"{name} is {values!r}, but the layout has {rank} axes")

    def _require_order(self, name: str, order: Any) -> None:
        valid = isinstance(order, tuple) and all(axis in order for axis in range(len(order)))
        self._require(valid, f"{name} must list each axis once, fastest first, not {order!r}")

    def _require_bases(self, name: str, shape: Sequence[float]) -> None:
        bases = getattr(self, name)
        self._require(isinstance(bases, tuple), f"{name} must be a list of coordinates, not {bases!r}")
        for basis in bases:
            fits = isinstance(basis, tuple) and len(basis) == len(shape)
            self._require(fits, f"{name} holds {basis!r}, which is not a coordinate with {len(shape)} axes")
            inside = all(type(index) is int and 0 <= index < size for index, size in zip(basis, shape))
            self._require(inside, f"{name} holds {basis!r}, which is outside the shape {shape!r}")

    def _checked_shape(self, shape: Sequence[int], rank: int) -> Shape:
        shape = freeze(shape)
        self._require_powers("the shape", shape, rank)
        return tuple(shape)

    def _bases(self, name: str) -> Bases:
        return _plain(getattr(self, name))

    def _arguments(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self) if field.compare]  # type: ignore[arg-type]

    def mangle(self) -> str:
        """An identifier that differs between layouts that differ."""
        parts = [each.mangle() if isinstance(each, NamedLayout) else repr(each) for each in self._arguments()]
        text = "_".join(parts).replace("[", "L").replace("]", "J")
        name = type(self).__name__.removesuffix("Layout")
        return f"{name}_{re.sub(', ', 'x', text)}_"

    def _repr_svg_(self) -> str | None:
        """How a notebook shows it."""
        from tegula.layouts.drawing import draw

        try:
            return draw(self).as_svg()
        except LayoutError:
            return None

    def __str__(self) -> str:
        arguments = self._arguments()
        if isinstance(self, ClusterSplit) and not self.cga_layout:
            arguments.pop()
        return f"{type(self).__name__}({', '.join(map(str, arguments))})"


class ClusterSplit(NamedLayout):
    """A layout that says how the blocks of a cluster share a tile.

    Basis k of `cga_layout` is the piece of the tile that bit k of the block's rank moves to. The older spelling gives
    blocks per axis, distinct pieces per axis, and the axes' order; either spelling can be read back.
    """

    cga_layout: Any
    ctas_per_cga: Any
    cta_split_num: Any
    cta_order: Any

    def _settle_cluster(self, rank: int) -> None:
        older = [self.ctas_per_cga, self.cta_split_num, self.cta_order]
        if self.cga_layout and isinstance(self.cga_layout, tuple) and type(self.cga_layout[0]) is int:
            older = [self.cga_layout, *older[:2]]  # The older fields, given by position.
        elif any(each is not None for each in older) and self.cga_layout:
            older = [None] * 3  # A copy of a layout: both spellings are there, and agree.
        if any(each is not None for each in older):
            self._set("cga_layout", self._from_older_spelling(rank, *older))
        self._set("cga_layout", self.cga_layout or ())
        self._require_bases("cga_layout", [float("inf")] * rank)
        moved = [axis for basis in self.cga_layout for axis in range(rank) if basis[axis]]
        defaults = (
            bases_per_dim(self.cga_layout, rank, skip_broadcast=False),
            bases_per_dim(self.cga_layout, rank),
            dict.fromkeys([*moved, *reversed(range(rank))]),
        )
        for name, given, default in zip(("ctas_per_cga", "cta_split_num", "cta_order"), older, defaults):
            self._set(name, default if given is None else given)

    def _from_older_spelling(self, rank: int, counts: Any, splits: Any, order: Any) -> Bases:
        counts, splits = counts or (1,) * rank, splits or (1,) * rank
        order = order or tuple(reversed(range(rank)))
        self._require_powers("ctas_per_cga", counts, rank)
        self._require_powers("cta_split_num", splits, rank)
        self._require_order("cta_order", order)
        self._require(len(order) == rank, f"cta_order is {order!r}, but the layout has {rank} axes")
        self._require(all(map(operator.le, splits, counts)), f"cta_split_num {splits} exceeds ctas_per_cga {counts}")
        return tuple(
            along(axis, step % splits[axis], rank) for axis in order for step in gf2.units(gf2.log2(counts[axis]))
        )


def split_over_cluster(cga_layout: Bases, shape: Shape) -> tuple[Shape, Bases]:
    """The shape of one block's piece, and the block bases."""
    pieces = [1 << gf2.union(basis[axis] for basis in cga_layout).bit_length() for axis in range(len(shape))]
    piece = tuple(max(size // count, 1) for size, count in zip(shape, pieces))
    return piece, tuple(tuple(i * step % size for i, step, size in zip(basis, piece, shape)) for basis in cga_layout)


def bases_per_dim(bases: Sequence[Sequence[int]], rank: int, skip_broadcast: bool = True) -> list[int]:
    """Per axis, 2 to the number of bases along it. Unless skipped, a zero basis counts for the axis before it."""
    counts = [1] * rank
    moves = [next((axis for axis, index in enumerate(basis) if index), None) for basis in bases]
    previous = next((axis for axis in moves if axis is not None), 0)
    for axis in moves:
        if axis is not None:
            previous = axis
        if rank and (axis is not None or not skip_broadcast):
            counts[previous] *= 2
    return counts


class Tiling:
    """Hands out bases that fill a shape from its origin, each doubling the extent along one axis."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.extent = [1] * len(shape)

    def take(self, axis: int, count: int) -> Bases:
        """Repeat what is there `count` times along `axis`. Bases that leave the shape are zero."""
        first = self.extent[axis]
        self.extent[axis] *= count
        steps = gf2.units(gf2.log2(count))
        return tuple(along(axis, first * step % self.shape[axis], len(self.shape)) for step in steps)

    def take_each(self, counts: Sequence[int], order: Iterable[int]) -> Bases:
        return tuple(basis for axis in order for basis in self.take(axis, counts[axis]))

    def fill(self, order: Iterable[int]) -> Bases:
        """Repeat until the shape is covered."""
        return self.take_each([max(size // extent, 1) for size, extent in zip(self.shape, self.extent)], order)
