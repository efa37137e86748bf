"""The instruction stream of one kernel: fresh registers, value numbering and the removal of unused instructions.

Lowering is naive on purpose. It computes every element of every tile; what is computed twice is found here, and what
nothing uses (most addresses and masks of a vector access, say) is never printed.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tegula.errors import Location

# Unusual letters, so that names declared in a user's inline assembly cannot hide ours.
_PREFIXES = {1: "%q", 16: "%h", 32: "%w", 64: "%x"}
_BITS = {prefix[1]: bits for bits, prefix in _PREFIXES.items()}
_REGISTER = re.compile(r"%[qhwx]\d+")


class Sum(NamedTuple):
    """A register plus a constant. It is added up only when an instruction needs it: addresses take it for free."""

    base: str
    offset: int


Operand = str | int | Sum
"""A register, the bits of a constant (a predicate is 0 or 1), or a sum."""


def bits_of(register: str) -> int:
    return _BITS[register[1]]


def braced(operands: Sequence[str]) -> str:
    return "{" + ", ".join(operands) + "}"


def vector(operands: Sequence[str]) -> str:
    return operands[0] if len(operands) == 1 else braced(operands)


def scoped(statements: Sequence[str]) -> str:
    """Statements whose declarations are their own."""
    return "{" + "".join(f"\n\t\t{statement};" for statement in statements) + "\n\t}"


class Line:
    """One statement. Some are left empty at first, and filled in when addresses and barriers are known."""

    __slots__ = ("is_needed", "location", "text")

    def __init__(self, text: str, location: Location | None, is_needed: bool) -> None:
        self.text, self.location, self.is_needed = text, location, is_needed


class Assembly:
    """Appends instructions. A register is written once, unless it is carried round a loop or filled in steps."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.location: Location | None = None
        self.known: dict[Hashable, Any] = {}
        """Results that dominate the current position, by how they were made."""
        self.possible_bits: dict[str, int] = {}
        """For some integer registers, a mask of the bits that can be set."""
        self._writers: dict[str, list[Line]] = {}
        self._counts = dict.fromkeys(_PREFIXES, 0)
        self._labels = 0

    def register(self, bits: int) -> str:
        number = self._counts[bits]
        self._counts[bits] = number + 1
        return f"{_PREFIXES[bits]}{number}"

    def registers(self, bits: int, count: int) -> list[str]:
        return [self.register(bits) for _ in range(count)]

    def label(self, purpose: str) -> str:
        self._labels += 1
        return f"${purpose}_{self._labels}"

    def place(self, label: str) -> None:
        self.lines.append(Line(f"{label}:", None, True))

    def effect(self, text: str, guard: Operand = 1) -> Line:
        """Add an instruction that stays whether or not its results are used."""
        line = self.define(text, (), guard)
        line.is_needed = True
        return line

    def define(self, text: str, results: Sequence[str], guard: Operand = 1) -> Line:
        """Add an instruction that stays only if one of `results` is used."""
        if guard != 1:
            text = f"@{guard} {text}" if guard else ""
        line = Line(text, self.location, False)
        self.lines.append(line)
        for result in results:
            self._writers.setdefault(result, []).append(line)
        return line

    def compute(self, opcode: str, bits: int, *operands: Operand) -> str:
        """The register that holds the result of a pure instruction."""
        key = (opcode, *operands)
        result = self.known.get(key)
        if result is None:
            text = ", ".join([each if type(each) is str else self.text(each) for each in operands])
            result = self.known[key] = self.register(bits)
            line = Line(f"{opcode} {result}, {text}", self.location, False)
            self.lines.append(line)
            self._writers[result] = [line]
        return result

    def move(self, target: str, source: Operand) -> None:
        if target != source:
            bits = bits_of(target)
            self.define(f"mov.{'pred' if bits == 1 else f'b{bits}'} {target}, {self.text(source)}", (target,))

    def copy(self, source: Operand, bits: int) -> str:
        """A register of its own, which may be overwritten."""
        target = self.register(bits)
        self.move(target, source)
        return target

    def text(self, operand: Operand) -> str:
        """A register or a literal."""
        if isinstance(operand, Sum):
            bits = bits_of(operand.base)
            return self.compute(f"add.s{bits}", bits, *operand)
        return str(operand)

    def in_register(self, operand: Operand, bits: int) -> str:
        if isinstance(operand, int):
            return self.compute("mov.pred" if bits == 1 else f"mov.b{bits}", bits, operand)
        return self.text(operand)

    def address(self, operand: Operand, bits: int) -> str:
        """A memory operand, with a constant part folded in."""
        if isinstance(operand, Sum) and abs(operand.offset) < 1 << 31:
            return f"[{operand.base}+{operand.offset}]"
        return f"[{self.in_register(operand, bits)}]"

    def branch(self, label: str, guard: Operand = 1) -> None:
        """A branch that all lanes of a warp take alike."""
        self.effect(f"bra.uni {label}", guard)

    def forget(self, registers: Iterable[str]) -> None:
        """Drop what the current scope has computed from registers that are about to change."""
        changing = set(registers)
        for key in [key for key in self.known if isinstance(key, tuple) and not changing.isdisjoint(key)]:
            del self.known[key]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Code that may be skipped or repeated: what it computes is forgotten at its end."""
        count = len(self.known)
        yield
        while len(self.known) > count:
            self.known.popitem()

    @contextmanager
    def elsewhere(self, lines: list[Line]) -> Iterator[None]:
        """Append to `lines`: code for other warps, which have computed nothing yet."""
        saved = self.lines, self.known
        self.lines, self.known = lines, {}
        yield
        self.lines, self.known = saved

    def render(self, describe: Callable[[Location], str]) -> list[str]:
        """The declarations and the needed statements. `describe` gives a location's `.loc` directive."""
        pending = [line for line in self.lines if line.is_needed]
        while pending:
            for register in _REGISTER.findall(pending.pop().text):
                for line in self._writers.pop(register, ()):
                    if not line.is_needed:
                        line.is_needed = True
                        pending.append(line)
        text = [
            f"\t.reg .{'pred' if bits == 1 else f'b{bits}'} {_PREFIXES[bits]}<{count}>;"
            for bits, count in self._counts.items()
            if count
        ]
        location = None
        for line in self.lines:
            if line.is_needed and line.text:
                if line.location is not location and line.location is not None:
                    location = line.location
                    text.append(describe(location))
                is_label, is_scope = line.text[-1] == ":", line.text[0] == "{"
                text.append(line.text if is_label else f"\t{line.text}" if is_scope else f"\t{line.text};")
        return text
