"""Walks PTX statements, and tracks the lane that each register holds. Guards and forward branches become selects."""

from __future__ import annotations

import struct
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from tegula import ptx
from tegula.ir import DType, bf16, f16, f32, f64, i1
from tegula.ir.types import integer_type
from tegula.passes.expansions.lanes import Lane, Tracer, where

TYPES: dict[str, DType] = {
    **{f"{kind}{bits}": integer_type(bits, kind == "s") for kind in "bsu" for bits in (8, 16, 32, 64)},
    **{"pred": i1, "f16": f16, "bf16": bf16, "f32": f32, "f64": f64},
}


class UntranslatableError(Exception):
    """PTX that is wrong, or that has no meaning without a GPU."""


def pack_bits(lanes: Sequence[Lane]) -> Lane:
    """Side by side in one integer, the first in the low bits."""
    if len(lanes) == 1:
        return lanes[0]
    width = lanes[0].dtype.bits
    wide = integer_type(width * len(lanes), False)
    return reduce(lambda high, low: high << width | low, (lane.unsigned.to(wide) for lane in reversed(lanes)))


def unpack_bits(packed: Lane, dtype: DType) -> list[Lane]:
    shifts = range(0, packed.dtype.bits, dtype.bits)
    return [resized(packed.unsigned >> shift if shift else packed, dtype) for shift in shifts]


def resized(lane: Lane, dtype: DType) -> Lane:
    """A register's bits as `dtype`: cut short, or extended with zeros."""
    if dtype is i1:
        return lane if lane.dtype is i1 else lane.unsigned != 0
    if lane.dtype.bits != dtype.bits:
        lane = lane.unsigned.to(integer_type(dtype.bits, False))
    return lane.view(dtype)


@dataclass
class _Register:
    lane: Lane | None


class Machine:
    def __init__(self, tracer: Tracer, operands: Mapping[str, Lane | None], handlers: Mapping[str, Handler]) -> None:
        self.tracer, self.handlers = tracer, handlers
        self.registers = ChainMap({name: _Register(lane) for name, lane in operands.items()})
        self.guard: Lane | None = None  # The lanes that run the current instruction; `None` is all.
        self._active: Lane | None = None  # The lanes that are not in the middle of a jump.
        self._jumping: dict[str, Lane] = {}

    def run(self, statements: Sequence[ptx.Statement]) -> None:
        self._run_scope(statements)
        if self._jumping:
            raise UntranslatableError(f"the branch to {next(iter(self._jumping))} does not go forwards")

    def _run_scope(self, statements: Sequence[ptx.Statement]) -> None:
        self.registers = self.registers.new_child()
        for statement in statements:
            match statement:
                case ptx.Instruction():
                    self._execute(statement)
                case ptx.Scope():
                    self._run_scope(statement.body)
                case ptx.Variable(space="reg", name=name, count=count):
                    for declared in [name] if count is None else [f"{name}{index}" for index in range(count)]:
                        self.registers[declared] = _Register(None)
                case ptx.Label():
                    if statement.name in self._jumping and self._active is not None:
                        self._active |= self._jumping.pop(statement.name)
                case ptx.Variable() | ptx.BranchTargets():
                    raise UntranslatableError(f"{statement.name} is not a register")
        self.registers = self.registers.parents

    def _execute(self, instruction: ptx.Instruction) -> None:
        self.guard = self._active
        if instruction.guard is not None:
            own = self.read(instruction.guard, i1)
            self.guard = own if self._active is None else own & self._active
        if instruction.name == "bra":
            self._jump(ptx.format_operand(instruction.operands[0]))
            return
        if instruction.name not in self.handlers:
            raise UntranslatableError(f"`{instruction.opcode}` has no meaning here")
        call = Call(self, instruction)
        self.handlers[instruction.name](call)
        if call.modifiers:
            raise UntranslatableError(f"`.{call.modifiers[0]}` is not supported in `{instruction.opcode}`")

    def _jump(self, label: str) -> None:
        everyone = self.tracer.constant(1, i1)
        leaving = everyone if self.guard is None else self.guard
        self._jumping[label] = leaving | self._jumping[label] if label in self._jumping else leaving
        self._active = (everyone if self._active is None else self._active) & ~leaving

    def _register(self, operand: ptx.Operand) -> _Register:
        if not isinstance(operand, ptx.Name) or operand.text not in self.registers:
            raise UntranslatableError(f"{ptx.format_operand(operand)} is not an operand or a declared register")
        return self.registers[operand.text]

    def read(self, operand: ptx.Operand, dtype: DType) -> Lane:
        match operand:
            case ptx.Negated():
                return ~self.read(operand.predicate, i1)
            case ptx.Integer():
                return self.tracer.constant(operand.value, dtype)
            case ptx.Float() if dtype.is_float:
                code = "<f" if operand.width == 32 else "<d"
                number = struct.unpack(code, operand.bits.to_bytes(operand.width // 8, "little"))[0]
                return self.tracer.constant(number, dtype)
            case ptx.Float():
                return self.tracer.constant(operand.bits, dtype)
            case ptx.Vector():
                return pack_bits([self.read(item, _part_type(dtype, operand)) for item in operand.items]).view(dtype)
        lane = self._register(operand).lane
        return resized(self.tracer.constant(0, integer_type(dtype.bits, False)) if lane is None else lane, dtype)

    def write(self, operand: ptx.Operand, lane: Lane) -> None:
        if isinstance(operand, ptx.Vector):
            for item, part in zip(operand.items, unpack_bits(lane, _part_type(lane.dtype, operand))):
                self.write(item, part)
        elif operand != ptx.Name("_"):
            lane = Lane(self.tracer, lane.value)  # A product is rounded here, not fused with a later sum.
            if lane.dtype.is_signed and lane.dtype.bits < 32:  # The register may be wider, and takes the sign.
                lane = lane.to(TYPES["s32"])
            if self.guard is not None:
                lane = where(self.guard, lane, self.read(operand, lane.dtype))
            self._register(operand).lane = lane


def _part_type(whole: DType, vector: ptx.Vector) -> DType:
    if len(vector.items) not in (1, 2, 4) or whole.bits // len(vector.items) < 8:
        raise UntranslatableError(f"{ptx.format_operand(vector)} does not make {whole.bits} bits")
    return integer_type(whole.bits // len(vector.items), False)


class Call:
    """One instruction. Its handler takes the modifiers that it honours; any that remain are refused."""

    def __init__(self, machine: Machine, instruction: ptx.Instruction) -> None:
        self.machine, self.instruction = machine, instruction
        self.name, self.modifiers = instruction.name, instruction.modifiers

    def take(self, *names: str) -> str | None:
        """The first modifier that is among `names`."""
        found = next((modifier for modifier in self.modifiers if modifier in names), None)
        if found is not None:
            self.modifiers.remove(found)
        return found

    def need(self, *names: str) -> str:
        if (found := self.take(*names)) is None:
            raise UntranslatableError(f"`{self.instruction.opcode}` lacks one of .{', .'.join(names)}")
        return found

    def take_type(self) -> DType:
        return TYPES[self.need(*TYPES)]

    def operands(self, count: int) -> Sequence[ptx.Operand]:
        if len(self.instruction.operands) != count:
            raise UntranslatableError(f"`{self.instruction.opcode}` takes {count} operands")
        return self.instruction.operands

    def sources(self, *dtypes: DType) -> list[Lane]:
        """All operands but the first."""
        return [self.machine.read(operand, dtype) for operand, dtype in zip(self.operands(len(dtypes) + 1)[1:], dtypes)]

    def finish(self, lane: Lane) -> None:
        self.machine.write(self.instruction.operands[0], lane)


Handler = Callable[[Call], None]
