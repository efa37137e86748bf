"""Linear algebra over GF(2). A vector is the bits of an int, and a matrix is the sequence of its columns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def log2(value: int) -> int:
    """The exponent of a power of two."""
    return value.bit_length() - 1


def is_power_of_two(value: int) -> bool:
    return value > 0 and value & (value - 1) == 0


def units(count: int) -> list[int]:
    """The columns of the identity: 1, 2, 4, ..."""
    return [1 << bit for bit in range(count)]


def apply(columns: Sequence[int], vector: int) -> int:
    """XOR the columns that the bits of `vector` select: `apply([3, 4, 1], 0b101) == 3 ^ 1`."""
    result = 0
    for bit, column in enumerate(columns):
        if vector >> bit & 1:
            result ^= column
    return result


def table(columns: Iterable[int]) -> list[int]:
    """`apply(columns, i)` for every i, in order."""
    values = [0]
    for column in columns:
        values += [value ^ column for value in values]
    return values


def union(vectors: Iterable[int]) -> int:
    """The bits that some vector has."""
    result = 0
    for vector in vectors:
        result |= vector
    return result


class Span:
    """The space that some columns span. It can say which of them add up to a vector, preferring earlier ones."""

    def __init__(self, columns: Iterable[int] = ()) -> None:
        self._pivots: dict[int, tuple[int, int]] = {}  # Leading bit -> (vector, the columns that sum to it).
        self._count = 0
        self.kernel: list[int] = []
        """A basis of the column selections that sum to zero."""
        for column in columns:
            self.add(column)

    @property
    def rank(self) -> int:
        return len(self._pivots)

    def _reduce(self, vector: int) -> tuple[int, int]:
        selection = 0
        while pivot := self._pivots.get(vector.bit_length()):
            vector ^= pivot[0]
            selection ^= pivot[1]
        return vector, selection

    def add(self, column: int) -> bool:
        """Append a column, and say whether the space grew."""
        rest, selection = self._reduce(column)
        selection |= 1 << self._count
        self._count += 1
        if rest:
            self._pivots[rest.bit_length()] = rest, selection
        else:
            self.kernel.append(selection)
        return rest != 0

    def __contains__(self, vector: int) -> bool:
        return self._reduce(vector)[0] == 0

    def solve(self, vector: int) -> int:
        """An x with `apply(columns, x) == vector`; the vector must lie in the space."""
        rest, selection = self._reduce(vector)
        assert rest == 0, "the vector is outside the span"
        return selection


def extend(basis: Iterable[int], candidates: Iterable[int]) -> list[int]:
    """The candidates that are independent of `basis` and of the candidates chosen before them."""
    span = Span(basis)
    return [candidate for candidate in candidates if span.add(candidate)]


def intersection(first: Sequence[int], second: Sequence[int]) -> list[int]:
    """A basis of the vectors that both sets of columns span."""
    return extend((), (apply(first, selection) for selection in Span([*first, *second]).kernel))


def redundant_bits(columns: Sequence[int], given: Sequence[int] = ()) -> int:
    """The mask of the columns that add nothing to `given` and the columns before them."""
    span = Span(given)
    return sum(1 << bit for bit, column in enumerate(columns) if not span.add(column))
