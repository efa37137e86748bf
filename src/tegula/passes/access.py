"""Describes index tiles as polynomials, pointer tiles as a base and an offset, and masks as lists of conditions.

    x + (m % M)[:, None] * stride + k[None, :]        where k = first + arange(0, 64)

is the base `x` and the offset `(m % M)@0 * stride + first + #1`. `#1` is the coordinate along axis 1, and `@0` marks a
leaf: a tile that the analysis does not look into, laid along axis 0.

Polynomials are over unbounded integers, and machine integers wrap. A value equals its polynomial modulo its type's
range, provided that each polynomial in `Index.narrow` stays in the range of the type beside it. Users test that at run
time, or know it from the arguments. Loop-carried tiles are leaves: run `access_loops.carry_scalar_offsets` first.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tegula import ir

Axes = tuple[int | None, ...]  # For each axis of a source, the axis that it becomes; `None` if it is constant along it.

MAX_TERMS = 24  # Beyond this, a value is a leaf: products of sums would otherwise grow without bound.


class Coordinate(NamedTuple):
    """The position along one axis, counted from zero."""

    axis: int

    @property
    def varying(self) -> frozenset[int]:
        return frozenset((self.axis,))

    def moved(self, axes: Axes) -> Coordinate | None:
        axis = axes[self.axis]
        return None if axis is None else Coordinate(axis)


class Leaf(NamedTuple):
    """A scalar, or a tile whose axis `i` lies along axis `axes[i]` of the tile described."""

    value: ir.Value
    axes: Axes = ()

    @property
    def varying(self) -> frozenset[int]:
        return frozenset(axis for axis in self.axes if axis is not None)

    def moved(self, axes: Axes) -> Leaf:
        return Leaf(self.value, tuple(None if axis is None else axes[axis] for axis in self.axes))


Atom = Coordinate | Leaf


class Term(NamedTuple):
    """`factor` times the product of `atoms`."""

    factor: int
    atoms: tuple[Atom, ...] = ()

    @property
    def varying(self) -> frozenset[int]:
        return frozenset(axis for atom in self.atoms for axis in atom.varying)


@dataclass(frozen=True)
class Index:
    """A sum of terms, no two of which have the same atoms."""

    terms: tuple[Term, ...] = ()
    narrow: tuple[tuple[Index, ir.DType], ...] = field(default=(), compare=False)

    @classmethod
    def of(cls, source: int | Atom) -> Index:
        return cls.summing([Term(source) if isinstance(source, int) else Term(1, (source,))])

    @classmethod
    def summing(cls, terms: Iterable[Term], narrow: Iterable[tuple[Index, ir.DType]] = ()) -> Index:
        merged: dict[frozenset[tuple[Atom, int]], Term] = {}
        for term in terms:
            key = frozenset((atom, term.atoms.count(atom)) for atom in term.atoms)
            merged[key] = Term(merged[key].factor + term.factor, merged[key].atoms) if key in merged else term
        return cls(tuple(term for term in merged.values() if term.factor), tuple(dict.fromkeys(narrow)))

    def __add__(self, other: Index) -> Index:
        return Index.summing(self.terms + other.terms, self.narrow + other.narrow)

    def __sub__(self, other: Index) -> Index:
        return self + other * Index.of(-1)

    def __mul__(self, other: Index) -> Index:
        products = (Term(a.factor * b.factor, a.atoms + b.atoms) for a in self.terms for b in other.terms)
        return Index.summing(products, self.narrow + other.narrow)

    @property
    def constant(self) -> int | None:
        """The number that this is, if it is one."""
        return None if any(term.atoms for term in self.terms) else sum(term.factor for term in self.terms)

    @property
    def varying(self) -> frozenset[int]:
        return frozenset(axis for term in self.terms for axis in term.varying)

    @property
    def start(self) -> Index:
        """The terms that are the same in every lane."""
        return Index(tuple(term for term in self.terms if not term.varying))

    def along(self, axis: int) -> Index:
        """The terms that vary along `axis`."""
        return Index(tuple(term for term in self.terms if axis in term.varying))

    def stride(self, axis: int) -> Index | None:
        """What one step along `axis` adds, if that is the same everywhere in the tile."""
        steps = []
        for term in self.along(axis).terms:
            if [atom for atom in term.atoms if atom.varying] != [Coordinate(axis)]:
                return None
            steps.append(Term(term.factor, tuple(atom for atom in term.atoms if not atom.varying)))
        return Index(tuple(steps))

    def substituted(self, replace: Callable[[Atom], Index]) -> Index:
        """The polynomial with each atom replaced by another polynomial."""
        total = Index((), tuple((index.substituted(replace), dtype) for index, dtype in self.narrow))
        for term in self.terms:
            product = Index.of(term.factor)
            for atom in term.atoms:
                product *= replace(atom)
            total += product
        return total

    def moved(self, axes: Axes) -> Index:
        """The polynomial after its tile's axes are rearranged. An axis that goes has one position, zero."""
        terms = []
        for term in self.terms:
            atoms = tuple(moved for atom in term.atoms if (moved := atom.moved(axes)) is not None)
            if len(atoms) == len(term.atoms):
                terms.append(Term(term.factor, atoms))
        return Index(tuple(terms), tuple((index.moved(axes), dtype) for index, dtype in self.narrow))

    def fitting(self, dtype: ir.DType) -> Index:
        """The polynomial of a value of `dtype` that is about to be widened or compared."""
        if dtype.bits == 64 and dtype.is_signed:
            return self
        match self.terms:
            case [Term(1, [Leaf(value)])] if value.element is dtype:
                return self
            case [] | [Term(_, [])] if dtype.lowest <= (self.constant or 0) <= dtype.highest:
                return self
        return Index(self.terms, (*self.narrow, (Index(self.terms), dtype)))


class Address(NamedTuple):
    """`base + offset`, in pointees. The base is a scalar unless the pointers themselves were computed or loaded."""

    base: Leaf
    offset: Index


class Condition(NamedTuple):
    """One conjunct of a mask. Where it is an ordering of integers, it holds exactly where `excess < 0`."""

    test: Leaf
    excess: Index | None = None

    def moved(self, axes: Axes) -> Condition:
        return Condition(self.test.moved(axes), self.excess and self.excess.moved(axes))


def view_axes(op: ir.Op | None) -> Axes | None:
    """Where each axis of the operand goes, if `op` only moves, adds, drops or repeats whole axes."""
    match op:
        case ir.Splat():
            return ()
        case ir.Broadcast() | ir.ConvertLayout() | ir.Promise():
            return tuple(None if size == 1 else axis for axis, size in enumerate(op.source.shape))
        case ir.Permute():
            return tuple(op.order.index(axis) for axis in range(len(op.order)))
        case ir.ExpandDims() | ir.Reshape():
            old, new = op.source.shape, op.result.shape
            if [size for size in old if size > 1] == [size for size in new if size > 1]:
                places = (axis for axis, size in enumerate(new) if size > 1)
                return tuple(next(places) if size > 1 else None for size in old)
    return None


class AccessAnalysis:
    """Answers for any value of one block, each worked out once. Make a new one after changing the IR.

    Arithmetic on scalars is looked into only with `expand_scalars`.
    """

    def __init__(self, block: ir.Block, *, expand_scalars: bool = False) -> None:
        self._expands_scalars = expand_scalars
        self._varying: dict[ir.Value, frozenset[int]] = {}
        self._indices: dict[ir.Value, Index] = {}
        self._addresses: dict[ir.Value, Address] = {}
        self._conditions: dict[ir.Value, list[Condition]] = {}
        for op in block.walk():
            if len(op.results) == 1 and op.pure:
                self._varying[op.result] = self._find_varying(op)

    def varying(self, value: ir.Value) -> frozenset[int]:
        """The axes along which `value` may change."""
        known = self._varying.get(value)
        return frozenset(axis for axis, size in enumerate(value.shape) if size > 1) if known is None else known

    def leaf(self, value: ir.Value) -> Leaf:
        varying = self.varying(value)
        return Leaf(value, tuple(axis if axis in varying else None for axis in range(len(value.shape))))

    def index(self, value: ir.Value) -> Index:
        """The polynomial of an integer tile or scalar."""
        for pending in self._unknown(value, self._indices, self._index_operands):
            found = self._find_index(pending)
            fits = found is not None and len(found.terms) + len(found.narrow) <= MAX_TERMS
            self._indices[pending] = found if found is not None and fits else Index.of(self.leaf(pending))
        return self._indices[value]

    def address(self, pointer: ir.Value) -> Address:
        for pending in self._unknown(pointer, self._addresses, self._address_operands):
            self._addresses[pending] = self._find_address(pending)
        return self._addresses[pointer]

    def conditions(self, mask: ir.Value | None) -> list[Condition]:
        """What must all hold in a live lane. The list is empty for no mask, or one that is plainly true."""
        if mask is None:
            return []
        for pending in self._unknown(mask, self._conditions, _mask_operands):
            self._conditions[pending] = self._find_conditions(pending)
        return self._conditions[mask]

    def unwrapped(self, index: Index) -> Index:
        """`index` as it would be if no `%` in it wrapped. Its user tests that, or wants only a guess."""

        def unwrap(atom: Atom) -> Index:
            if isinstance(atom, Leaf) and atom.varying:
                match atom.value.producer:
                    case ir.Binary(kind="rem", left=left, right=right) if not self.varying(right):
                        return self.index(left).fitting(left.dtype).moved(atom.axes)
            return Index.of(atom)

        return index.substituted(unwrap)

    @staticmethod
    def _unknown(
        root: ir.Value, known: Mapping[ir.Value, object], operands: Callable[[ir.Value], Sequence[ir.Value]]
    ) -> Iterable[ir.Value]:
        """The values that `root` depends on and `known` lacks, operands first. Chains outgrow Python's stack."""
        stack = [root]
        while stack:
            if stack[-1] in known:
                stack.pop()
            elif missing := [operand for operand in operands(stack[-1]) if operand not in known]:
                stack += missing
            else:
                yield stack.pop()

    def _find_varying(self, op: ir.Op) -> frozenset[int]:
        if (axes := view_axes(op)) is not None:
            return self.leaf(op.operands[0]).moved(axes).varying
        if op.elementwise and not isinstance(op, ir.InlineAsm):
            return frozenset(axis for operand in op.operands for axis in self.varying(operand))
        return self.varying(op.result)

    def _looks_into(self, value: ir.Value) -> bool:
        return bool(value.shape) or self._expands_scalars

    def _index_operands(self, value: ir.Value) -> Sequence[ir.Value]:
        op = value.producer
        follows = isinstance(op, ir.Binary | ir.Unary | ir.Cast | ir.Bitcast) or view_axes(op) is not None
        if op is None or not follows or not self._looks_into(value):
            return ()
        return [operand for operand in op.operands if operand.element.is_integer]

    def _find_index(self, value: ir.Value) -> Index | None:
        op = value.producer
        if isinstance(op, ir.Constant):
            return Index.of(int(op.value))
        if isinstance(op, ir.Arange):
            return Index.of(op.start) + Index.of(Coordinate(0) if op.length > 1 else 0)
        if value.element is ir.i1 or not (operands := [self._indices[one] for one in self._index_operands(value)]):
            return None
        if (axes := view_axes(op)) is not None:
            return operands[0].moved(axes)
        match op:
            case ir.Binary(kind="add"):
                return operands[0] + operands[1]
            case ir.Binary(kind="sub"):
                return operands[0] - operands[1]
            case ir.Binary(kind="mul"):
                return operands[0] * operands[1]
            case ir.Binary(kind="shl") if (shift := operands[1].constant) is not None and 0 <= shift < value.dtype.bits:
                return operands[0] * Index.of(1 << shift)
            case ir.Unary(kind="neg"):
                return Index() - operands[0]
            case ir.Cast(source=source) | ir.Bitcast(source=source):
                return operands[0].fitting(source.dtype) if value.dtype.bits > source.dtype.bits else operands[0]
        return None

    def _address_operands(self, pointer: ir.Value) -> Sequence[ir.Value]:
        op = pointer.producer
        follows = isinstance(op, ir.AddPointer) or view_axes(op) is not None
        return op.operands[:1] if op is not None and follows and self._looks_into(pointer) else ()

    def _find_address(self, pointer: ir.Value) -> Address:
        op = pointer.producer
        for source in self._address_operands(pointer):
            base, offset = self._addresses[source]
            if (axes := view_axes(op)) is not None:
                return Address(base.moved(axes), offset.moved(axes))
            assert isinstance(op, ir.AddPointer)
            offset += self.index(op.offset).fitting(op.offset.dtype)
            if len(offset.terms) + len(offset.narrow) <= 2 * MAX_TERMS:
                return Address(base, offset)
        return Address(self.leaf(pointer), Index())

    def _find_conditions(self, mask: ir.Value) -> list[Condition]:
        op = mask.producer
        if parts := [condition for operand in _mask_operands(mask) for condition in self._conditions[operand]]:
            axes = view_axes(op)
            distinct = list(dict.fromkeys(parts if axes is None else [part.moved(axes) for part in parts]))
            return distinct if len(distinct) <= MAX_TERMS else [Condition(self.leaf(mask))]
        if _mask_operands(mask) or ir.constant_of(mask) == 1:
            return []
        if isinstance(op, ir.Compare) and op.left.element.is_integer and op.predicate in ("lt", "le", "gt", "ge"):
            left, right = (self.index(side).fitting(side.dtype) for side in (op.left, op.right))
            excess = left - right if op.predicate in ("lt", "le") else right - left
            return [Condition(self.leaf(mask), excess - Index.of(int(op.predicate in ("le", "ge"))))]
        return [Condition(self.leaf(mask))]


def _mask_operands(mask: ir.Value) -> Sequence[ir.Value]:
    op = mask.producer
    is_conjunction = isinstance(op, ir.Binary) and op.kind == "and"
    return op.operands if op is not None and (is_conjunction or view_axes(op) is not None) else ()
