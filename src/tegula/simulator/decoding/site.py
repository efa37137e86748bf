"""One instruction as it is decoded: its operands, as functions that read and write registers."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tegula.ptx import TYPE_BITS, Address, Float, Integer, Name, Negated, Offset, Operand, Vector, format_operand
from tegula.simulator.arithmetic.operation import DTYPES, UNSIGNED, Array, Modifiers
from tegula.simulator.decoding.special_registers import SPECIAL_REGISTERS, TIMERS
from tegula.simulator.decoding.symbols import Names, Register, Storage, Target
from tegula.simulator.errors import InvalidProgramError
from tegula.simulator.machine.shared_memory import FIRST_ADDRESS, RANK_SHIFT
from tegula.simulator.machine.spaces import WINDOWS
from tegula.simulator.machine.step import Action, Reader, Registers, Step, Writer
from tegula.simulator.machine.threads import Geometry, Lanes
from tegula.simulator.machine.wave import Launch

Decoder = Callable[["Site"], Action | None]
"""Returns an instruction's action, or None if it needs none."""
_SINK = Name("_")
_ticks = itertools.count(0, 1000)


def _reader(register: Register, dtype: np.dtype[Any], bits: int) -> Reader:
    slot = register.slot
    if register.bits > bits:
        wide, narrow = UNSIGNED[register.bits], UNSIGNED[bits]
        return lambda registers: registers[slot].view(wide).astype(narrow).view(dtype)

    def read(registers: Registers) -> Array:
        value = registers[slot]
        return value if value.dtype is dtype else value.view(dtype)

    return read


def _writer(slot: int) -> Writer:
    def write(registers: Registers, value: Array, lanes: Lanes) -> None:
        registers[slot] = value if lanes.everyone else np.where(lanes.mask, value, registers[slot].view(value.dtype))

    return write


def _discard(registers: Registers, value: Array, lanes: Lanes) -> None:
    """The writer of `_`."""


def float_bits(constant: Float, type: str) -> int:
    if constant.width == TYPE_BITS[type]:
        return constant.bits
    if type not in ("f32", "f64"):
        raise InvalidProgramError(f"a {constant.width}-bit float cannot stand for .{type}")
    (value,) = struct.unpack(
        "<f" if constant.width == 32 else "<d", constant.bits.to_bytes(constant.width // 8, "little")
    )
    return int(np.array(value).astype(DTYPES[type]).view(UNSIGNED[TYPE_BITS[type]]))


class Site:
    """Binding an operand also lists its register in the step's `reads` or `writes`."""

    def __init__(self, step: Step, names: Names) -> None:
        self.step, self.names, self.layout = step, names, names.layout
        self._modifiers: Modifiers | None = None

    @property
    def modifiers(self) -> Modifiers:
        if self._modifiers is None:
            self._modifiers = Modifiers(self.step.instruction.opcode)
        return self._modifiers

    def finish(self) -> None:
        """Refuse the modifiers that the decoder looked at but did not take."""
        if self._modifiers is not None:
            self._modifiers.finish()

    def operands(self, fewest: int, most: int | None = None) -> Sequence[Operand]:
        operands = self.step.instruction.operands
        if not fewest <= len(operands) <= (most or fewest):
            wanted = f"{fewest} to {most}" if most else fewest
            raise InvalidProgramError(f"the instruction takes {wanted} operands, but has {len(operands)}")
        return operands

    def items(self, operand: Operand, count: int) -> Sequence[Operand]:
        """Return the elements of a vector; one element needs no braces."""
        items = operand.items if isinstance(operand, Vector) else (operand,)
        if len(items) != count:
            raise InvalidProgramError(f"{format_operand(operand)} must have {count} elements, but has {len(items)}")
        return items

    def integer(self, operand: Operand) -> int:
        if not isinstance(operand, Integer):
            raise InvalidProgramError(f"{format_operand(operand)} must be an integer constant")
        return operand.value

    def label(self, operand: Operand) -> Target:
        target = self.names.find(operand.text) if isinstance(operand, Name) else None
        if not isinstance(target, Target):
            raise InvalidProgramError(f"{format_operand(operand)} is not a label")
        return target

    def storage(self, operand: Operand | None) -> Storage | None:
        symbol = self.names.find(operand.text) if isinstance(operand, Name) else None
        return symbol if isinstance(symbol, Storage) else None

    def _address_of(self, storage: Storage, offset: int, bits: int) -> Register:
        layout, offset = self.layout, storage.offset + offset

        def address(launch: Launch, geometry: Geometry) -> Array | int:
            if storage.space == "param":
                return launch.parameters.ctypes.data + offset
            return (geometry.rank << RANK_SHIFT) + FIRST_ADDRESS + offset + layout.dynamic_offset * (not storage.size)

        if storage.space in ("param", "shared"):
            return layout.compute((storage, offset), bits, address)
        return layout.constant(offset, bits)

    def register(self, operand: Operand, type: str, wider: bool = False) -> Register:
        """Return the slot that holds an operand. With `wider`, a register may have more bits than `type`."""
        bits = TYPE_BITS[type]
        if isinstance(operand, Name):
            symbol = self.names.find(operand.text)
            if isinstance(symbol, Register):
                if symbol.bits != bits and not (wider and symbol.bits > bits > 1):
                    raise InvalidProgramError(f"{operand.text} has {symbol.bits} bits, but is used as .{type}")
                return symbol
            if isinstance(symbol, Storage):
                return self._address_of(symbol, 0, bits)
            if special := SPECIAL_REGISTERS.get(operand.text):
                return self.layout.compute(operand.text, bits, lambda launch, geometry: special(geometry))
            raise InvalidProgramError(f"{operand.text} is not a declared register or variable")
        if isinstance(operand, Integer):
            if type in ("f32", "f64"):
                raise InvalidProgramError(f"the integer {operand.value} cannot stand for .{type}")
            return self.layout.constant(operand.value, bits)
        if isinstance(operand, Float):
            return self.layout.constant(float_bits(operand, type), bits)
        if isinstance(operand, Offset) and (storage := self.storage(operand.base)):
            return self._address_of(storage, operand.offset, bits)
        if isinstance(operand, Vector) and len(operand.items) == 1:
            return self.register(operand.items[0], type, wider)
        raise InvalidProgramError(f"{format_operand(operand)} cannot stand for a value of type .{type}")

    def read(self, register: Register, type: str) -> Reader:
        self.step.reads.append(register.slot)
        key, readers = (register.slot, type), self.layout.readers
        if key not in readers:
            readers[key] = _reader(register, DTYPES[type], TYPE_BITS[type])
        return readers[key]

    def write(self, register: Register) -> Writer:
        self.step.writes.append(register.slot)
        writers = self.layout.writers
        if register.slot not in writers:
            writers[register.slot] = _writer(register.slot)
        return writers[register.slot]

    def source(self, operand: Operand, type: str, wider: bool = False) -> Reader:
        if isinstance(operand, Negated):
            predicate = self.source(operand.predicate, type)
            return lambda registers: ~predicate(registers)
        if isinstance(operand, Name) and operand.text in TIMERS:
            shape = self.source(Integer(0), type)
            return lambda registers: shape(registers) + np.array(next(_ticks)).astype(DTYPES[type])
        return self.read(self.register(operand, type, wider), type)

    def target(self, operand: Operand, type: str, wider: bool = False) -> Writer:
        """A wider register gets the value extended, by its sign if `type` is signed."""
        if isinstance(operand, Vector):
            (operand,) = self.items(operand, 1)
        if not (isinstance(operand, Name) and isinstance(self.names.find(operand.text), Register)):
            if operand == _SINK:
                return _discard
            raise InvalidProgramError(
                f"{format_operand(operand)} is not a declared register, so it cannot take a result"
            )
        register = self.register(operand, type, wider)
        write = self.write(register)
        if register.bits == TYPE_BITS[type]:
            return write
        narrow, wide = DTYPES[type] if type[0] == "s" else UNSIGNED[TYPE_BITS[type]], UNSIGNED[register.bits]
        return lambda registers, value, lanes: write(registers, value.view(narrow).astype(wide), lanes)

    def sources(self, operand: Operand, count: int, type: str, wider: bool = False) -> list[Reader]:
        return [self.source(item, type, wider) for item in self.items(operand, count)]

    def targets(self, operand: Operand, count: int, type: str, wider: bool = False) -> list[Writer]:
        return [self.target(item, type, wider) for item in self.items(operand, count)]

    def bits_of(self, operand: Operand | None) -> int:
        """Return the width of a register; anything else can be an address of 64 bits."""
        symbol = self.names.find(operand.text) if isinstance(operand, Name) else None
        return symbol.bits if isinstance(symbol, Register) else 64

    def address(self, operand: Operand, generic: bool = False) -> Reader:
        """Read a memory operand as int64."""
        if not isinstance(operand, Address):
            raise InvalidProgramError(f"{format_operand(operand)} must be an address in brackets")
        if storage := self.storage(operand.base):
            window = WINDOWS.get(storage.space, 0) if generic else 0
            return self.read(self._address_of(storage, operand.offset + window, 64), "s64")
        if operand.base is None:
            return self.source(Integer(operand.offset), "s64")
        type = "u32" if self.bits_of(operand.base) == 32 else "s64"
        base, offset = self.source(operand.base, type), self.source(Integer(operand.offset), type)
        if not operand.offset:
            return lambda registers: base(registers).astype(np.int64, copy=False)
        return lambda registers: (base(registers) + offset(registers)).astype(np.int64, copy=False)

    def note_shared_access(self, size: int) -> None:
        self.layout.cell_bytes = min(self.layout.cell_bytes, size)
