"""The data model of a PTX module: operands, statements, functions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

TYPE_BITS: dict[str, int] = {
    **{f"{kind}{bits}": bits for kind in "bsu" for bits in (8, 16, 32, 64)},
    **{"pred": 1, "b128": 128, "f16": 16, "bf16": 16, "f32": 32, "tf32": 32, "f64": 64},
    **{"f16x2": 32, "bf16x2": 32, "s16x2": 32, "u16x2": 32, "e4m3": 8, "e5m2": 8, "e4m3x2": 16, "e5m2x2": 16},
}
"""The width of each PTX type, keyed without its leading dot."""


@dataclass(frozen=True, slots=True)
class Name:
    """A register, variable, label or function, `_` for a discarded result, or `$0` in inline assembly."""

    text: str


@dataclass(frozen=True, slots=True)
class Negated:
    """The opposite of a predicate: `!%p1`."""

    predicate: Name


@dataclass(frozen=True, slots=True)
class Integer:
    """An integer constant."""

    value: int


@dataclass(frozen=True, slots=True)
class Float:
    """A floating-point constant as the bits of a 32- or 64-bit value: `0f3F800000`."""

    bits: int
    width: int = 32


@dataclass(frozen=True, slots=True)
class Offset:
    """A variable's address plus a constant, outside brackets: `table+16`."""

    base: Name
    offset: int


@dataclass(frozen=True, slots=True)
class Vector:
    """A braced list: `{%r1, %r2}`."""

    items: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class Address:
    """A memory operand: `[%rd1+16]`, `[64]`, or a tensor map with coordinates, `[%rd1, {%r1, %r2}]`."""

    base: Name | None
    offset: int = 0
    coordinates: tuple[Operand, ...] = ()


@dataclass(frozen=True, slots=True)
class Pair:
    """Two results of one instruction: `%r1|%p1`."""

    first: Name
    second: Name


@dataclass(frozen=True, slots=True)
class Arguments:
    """The parenthesised arguments or results of a `call`."""

    items: tuple[Operand, ...]


Operand = Name | Negated | Integer | Float | Offset | Vector | Address | Pair | Arguments


class Location(NamedTuple):
    """A place in the kernel's source, as `.loc` gives it. `file` is a key of `Module.files`."""

    file: int
    line: int
    column: int = 0


@dataclass(slots=True)
class Instruction:
    """One instruction. `opcode` includes its modifiers, as in `ld.global.v4.b32`."""

    opcode: str
    operands: Sequence[Operand] = ()
    guard: Name | Negated | None = None
    location: Location | None = None
    text_line: int = field(default=0, compare=False)
    """The line of PTX text that it was parsed from, or 0."""

    @property
    def name(self) -> str:
        """The opcode without modifiers."""
        return self.opcode.partition(".")[0]

    @property
    def modifiers(self) -> list[str]:
        """The dotted parts of the opcode, in order and without dots."""
        return self.opcode.split(".")[1:]


@dataclass(slots=True)
class Label:
    """A branch target."""

    name: str


@dataclass(slots=True)
class Variable:
    """A declaration in any state space. With `count`, it declares registers `name0` to `name{count - 1}`."""

    space: str
    type: str
    name: str
    count: int | None = None
    length: int | None = None
    """The number of elements of an array; 0 for one of unstated size, as dynamic shared memory is."""
    align: int | None = None
    linkage: str | None = None
    initializer: Sequence[Operand] | None = None

    @property
    def nbytes(self) -> int:
        """The variable's size."""
        elements = 1 if self.length is None else self.length or len(self.initializer or ())
        return elements * max(TYPE_BITS[self.type] // 8, 1)


@dataclass(slots=True)
class Verbatim:
    """Text printed as it stands, such as a pragma or a user's inline assembly."""

    text: str
    location: Location | None = None


@dataclass(slots=True)
class BranchTargets:
    """The table of labels that `brx.idx` indexes."""

    name: str
    labels: Sequence[str]


@dataclass(slots=True)
class Scope:
    """A braced block, whose declarations and labels are its own."""

    body: list[Statement]


Statement = Instruction | Label | Variable | Verbatim | BranchTargets | Scope


@dataclass(slots=True)
class Function:
    """A kernel (`.entry`) or a device function (`.func`), which is only declared if `body` is None."""

    name: str
    parameters: list[Variable] = field(default_factory=list)
    body: list[Statement] | None = None
    directives: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """Tuning directives without their dot, such as `{"reqntid": (128,), "explicitcluster": ()}`."""
    is_entry: bool = True
    results: list[Variable] = field(default_factory=list)
    linkage: str | None = "visible"

    def instructions(self) -> Iterator[Instruction]:
        """Yield every instruction, those of inner scopes included."""
        return walk(self.body or ())


@dataclass(slots=True)
class Module:
    """A PTX translation unit with 64-bit addresses."""

    version: str = "8.7"
    target: str = "sm_90a"
    variables: list[Variable] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)
    files: dict[int, str] = field(default_factory=dict)


def walk(statements: Sequence[Statement]) -> Iterator[Instruction]:
    """Yield the instructions of `statements` and of their scopes, in order."""
    for statement in statements:
        if isinstance(statement, Instruction):
            yield statement
        elif isinstance(statement, Scope):
            yield from walk(statement.body)
