"""What names stand for, and where a kernel keeps its registers and variables."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tegula.ptx import TYPE_BITS, Variable
from tegula.simulator.arithmetic.operation import UNSIGNED, Array
from tegula.simulator.errors import InvalidProgramError
from tegula.simulator.machine.step import Reader, Registers, Writer
from tegula.simulator.machine.threads import Geometry
from tegula.simulator.machine.wave import Launch

_NUMBERED = re.compile(r"(.*?)(0|[1-9][0-9]*)")
_UNWRITTEN = {1: 0, 8: 0xA5, 16: 0x7FA5, 32: 0x7FA5A5A5, 64: 0x7FFA5A5A5A5A5A5A, 128: 0}
"""What a register holds at first: NaN as a float, and far out of bounds as an index."""


class Register(NamedTuple):
    slot: int
    bits: int


class Storage(NamedTuple):
    """A variable in memory. Kernel parameters are in `param`; those of calls are in `local`."""

    space: str
    offset: int
    size: int
    """0 for dynamic shared memory, which follows all the static variables."""


@dataclass(slots=True)
class Target:
    """A label."""

    index: int = -1


Symbol = Register | Storage | Target | tuple[str, ...]
"""The last is a table of labels."""


def align_up(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


def alignment_of(variable: Variable) -> int:
    return variable.align or max(TYPE_BITS[variable.type] // 8, 1)


@dataclass(slots=True)
class Layout:
    """A kernel's slots and memory. Constants and special registers have slots too, so all operands look alike."""

    slot_bits: list[int] = field(default_factory=list)
    constants: dict[tuple[int, int], int] = field(default_factory=dict)
    computed: dict[Hashable, tuple[int, Callable[[Launch, Geometry], Array | int]]] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=lambda: {"param": 0, "local": 0, "shared": 0})
    dynamic_alignment: int = 1
    cell_bytes: int = 16
    """The size of the smallest access to shared memory: the checks need no finer grain."""
    readers: dict[Hashable, Reader] = field(default_factory=dict)
    writers: dict[Hashable, Writer] = field(default_factory=dict)
    _templates: dict[int, Registers] = field(default_factory=dict)

    @property
    def dynamic_offset(self) -> int:
        return align_up(self.sizes["shared"], self.dynamic_alignment)

    def register(self, bits: int) -> Register:
        self.slot_bits.append(bits)
        return Register(len(self.slot_bits) - 1, bits)

    def constant(self, value: int, bits: int) -> Register:
        key = bits, value != 0 if bits == 1 else value % 2**bits
        if key not in self.constants:
            self.constants[key] = self.register(bits).slot
        return Register(self.constants[key], bits)

    def compute(self, name: Hashable, bits: int, value: Callable[[Launch, Geometry], Array | int]) -> Register:
        """Return a register that `value` fills when a wave starts."""
        if (name, bits) not in self.computed:
            self.computed[name, bits] = self.register(bits).slot, value
        return Register(self.computed[name, bits][0], bits)

    def allocate(self, variable: Variable, space: str) -> Storage:
        if space == "shared" and not variable.nbytes:
            self.dynamic_alignment = max(self.dynamic_alignment, alignment_of(variable))
            return Storage(space, 0, 0)
        offset = align_up(self.sizes[space], alignment_of(variable))
        self.sizes[space] = offset + variable.nbytes
        return Storage(space, offset, variable.nbytes)

    def _uniform_registers(self, size: int) -> Registers:
        """Return the registers of `size` threads, but for the computed ones. They take no memory per thread."""

        def uniform(value: int, bits: int) -> Array:
            return np.ndarray((size,), UNSIGNED[bits], value.to_bytes(max(bits // 8, 1), "little"), 0, (0,))

        unwritten = {bits: uniform(value, bits) for bits, value in _UNWRITTEN.items()}
        registers = [unwritten[bits] for bits in self.slot_bits]
        for (bits, value), slot in self.constants.items():
            registers[slot] = uniform(value, bits)
        return registers

    def registers(self, launch: Launch, geometry: Geometry) -> Registers:
        """Return the registers that a wave starts with."""
        if geometry.size not in self._templates:
            self._templates[geometry.size] = self._uniform_registers(geometry.size)
        registers = self._templates[geometry.size].copy()
        for slot, value in self.computed.values():
            registers[slot] = np.empty(geometry.size, UNSIGNED[self.slot_bits[slot]])
            registers[slot][:] = np.asarray(value(launch, geometry))
        return registers


class Names:
    """The names of one scope. A variable gets its place when it is first used."""

    def __init__(self, layout: Layout, parent: Names | None = None) -> None:
        self.layout, self.parent = layout, parent
        self.symbols: dict[str, Symbol] = {}
        self._declared: dict[str, Variable] = {}
        self._numbered: dict[str, Variable] = {}

    def declare(self, variable: Variable) -> None:
        table = self._declared if variable.count is None else self._numbered
        if variable.name in table:
            raise InvalidProgramError(f"{variable.name} is declared twice")
        table[variable.name] = variable

    def find(self, name: str) -> Symbol | None:
        if (symbol := self.symbols.get(name)) is not None:
            return symbol
        variable = self._declared.get(name)
        if variable is None and self._numbered and (match := _NUMBERED.fullmatch(name)):
            variable = self._numbered.get(match[1])
            variable = variable if variable and int(match[2]) < (variable.count or 0) else None
        if variable is None:
            return self.parent.find(name) if self.parent else None
        if variable.space == "reg":
            symbol = self.layout.register(TYPE_BITS[variable.type])
        else:
            symbol = self.layout.allocate(variable, "shared" if variable.space == "shared" else "local")
        self.symbols[name] = symbol
        return symbol
