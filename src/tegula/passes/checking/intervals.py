"""The quick test of an access: that all its lanes, live or not, lie in the array, and that no offset wrapped.

It bounds the offset's polynomial with scalars. They are doubles, which cannot wrap and are exact for any real address.
"""

from __future__ import annotations

from functools import reduce

from tegula import ir
from tegula.ir import Builder, Value, f64, i64
from tegula.passes.access import AccessAnalysis, Atom, Coordinate, Index
from tegula.passes.checking.lanes import Span, extreme

Interval = tuple[Value, Value]  # The least and the greatest; the same value twice where it is known exactly.


def is_plainly_safe(builder: Builder, analysis: AccessAnalysis, pointer: Value, span: Span) -> Value | None:
    """A condition that implies that the access is sound, or `None` if the pointers have no one base."""
    base, offset = analysis.address(pointer)
    if base.value.shape:
        return None
    bounds = _Bounds(builder, pointer.shape)
    origin, size = builder.cast(base.value, i64), pointer.type.pointee.size
    first, end = (builder.binary("mul", builder.cast(builder.binary("sub", at, origin), f64), 1 / size) for at in span)
    tests = [bounds.within(offset, first, builder.binary("sub", end, 1))]
    for index, dtype in offset.narrow:
        tests.append(bounds.within(index, builder.constant(dtype.lowest, f64), builder.constant(dtype.highest, f64)))
    return reduce(lambda one, other: builder.binary("and", one, other), tests)


class _Bounds:
    def __init__(self, builder: Builder, shape: tuple[int, ...]) -> None:
        self.builder, self.shape = builder, shape
        self.atoms: dict[Atom, Interval] = {}

    def within(self, index: Index, lowest: Value, highest: Value) -> Value:
        builder = self.builder
        low = high = builder.constant(0, f64)
        for term in index.terms:
            factor = builder.constant(term.factor, f64)
            least, greatest = reduce(self._multiply, map(self._bound, term.atoms), (factor, factor))
            low, high = builder.binary("add", low, least), builder.binary("add", high, greatest)
        return builder.binary("and", builder.compare("ge", low, lowest), builder.compare("le", high, highest))

    def _bound(self, atom: Atom) -> Interval:
        builder = self.builder
        if atom not in self.atoms:
            if isinstance(atom, Coordinate):
                self.atoms[atom] = builder.constant(0, f64), builder.constant(self.shape[atom.axis] - 1, f64)
            elif atom.value.shape:
                tile = builder.cast(atom.value, ir.i32) if atom.value.element is ir.i1 else atom.value
                least, greatest = extreme(builder, "min", tile), extreme(builder, "max", tile)
                self.atoms[atom] = builder.cast(least, f64), builder.cast(greatest, f64)
            else:
                self.atoms[atom] = (exact := builder.cast(atom.value, f64)), exact
        return self.atoms[atom]

    def _multiply(self, one: Interval, other: Interval) -> Interval:
        builder = self.builder
        products = [builder.binary("mul", x, y) for x in dict.fromkeys(one) for y in dict.fromkeys(other)]
        least = reduce(lambda x, y: builder.binary("min", x, y), products)
        return least, reduce(lambda x, y: builder.binary("max", x, y), products)
