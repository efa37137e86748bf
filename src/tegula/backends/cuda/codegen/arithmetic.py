"""Lowers the ops that make numbers and combine them lane by lane."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

from tegula import ir
from tegula.backends.cuda.codegen import integers
from tegula.backends.cuda.codegen.assembly import Assembly, Operand
from tegula.backends.cuda.codegen.division import quotient, remainder, wide_quotient
from tegula.backends.cuda.codegen.emitter import Emitter, lowers
from tegula.backends.cuda.codegen.numbers import constant_bits, type_name, typed
from tegula.backends.cuda.codegen.packing import is_packed, pack, register_bits, unpack
from tegula.ir import DType, Op
from tegula.layouts import gf2


def operand_registers(emitter: Emitter, op: Op) -> list[Sequence[Operand]]:
    """An elementwise op's operands, in the layout of its result."""
    columns = emitter.columns(op.results[0])
    return [emitter.registers(operand, columns) for operand in op.operands]


def _equal_neighbours(emitter: Emitter, value: ir.Value) -> int:
    """The bits of a register's number that are known not to change an integer tile's element."""
    same = 0
    for axis, (side, runs) in enumerate(zip(value.shape, emitter.alignments[value].axes)):
        same |= (min(runs.constancy, side) - 1) * prod(value.shape[axis + 1 :])
    return sum(1 << bit for bit, column in enumerate(emitter.columns(value).register) if not column & ~same)


def lane_by_lane(emitter: Emitter, op: Op, function: Callable[..., Operand]) -> None:
    """Define the result as `function` of each element's operands. Equal elements are worked out once."""
    rows = list(zip(*operand_registers(emitter, op)))
    if len(rows) > 1 and op.operands[0].element.is_integer and (same := _equal_neighbours(emitter, op.result)):
        rows = [rows[register & ~same] for register in range(len(rows))]
    results = {row: function(*row) for row in dict.fromkeys(rows)}
    emitter.define(op.result, [results[row] for row in rows])


def _float_instruction(emitter: Emitter, op: Op, opcode: str) -> None:
    """An instruction whose operands and result have one type. 16-bit floats go two at a time."""
    code, dtype = emitter.code, op.result.dtype
    count = 1 << len(emitter.columns(op.result).register)
    if dtype.bits == 16 and count > 1:
        rows = zip(*(pack(code, registers, 16) for registers in operand_registers(emitter, op)))
        words = [code.compute(f"{opcode}.{dtype}x2", 32, *(code.in_register(word, 32) for word in row)) for row in rows]
        emitter.define(op.result, unpack(code, words, 16, count))
        return
    opcode, bits = f"{opcode}.{dtype}", dtype.bits
    lane_by_lane(emitter, op, lambda *row: code.compute(opcode, bits, *[typed(code, each, dtype) for each in row]))


@lowers(ir.Constant)
def _constant(emitter: Emitter, op: ir.Constant) -> None:
    emitter.define(op.result, [constant_bits(op.value, op.dtype)])


def coordinates(emitter: Emitter, register: Sequence[int], thread: Sequence[int]) -> list[Operand]:
    """A linear function of the register's and the thread's number, for each register."""
    origin = emitter.of_thread(thread)
    return [integers.bitwise(emitter.code, "xor", origin, step) for step in gf2.table(register)]


@lowers(ir.Arange)
def _arange(emitter: Emitter, op: ir.Arange) -> None:
    columns = emitter.columns(op.result)
    positions = coordinates(emitter, columns.register, columns.thread)
    emitter.define(op.result, [integers.add(emitter.code, position, op.start) for position in positions])


def exact(code: Assembly, operand: Operand, dtype: DType) -> Operand:
    """An integer that fills its register: the bits above an 8-bit one are made to agree with it."""
    return integers.extend(code, operand, 8, 32, dtype.is_signed) if dtype.bits == 8 else operand


@lowers(ir.Unary)
def _unary(emitter: Emitter, op: ir.Unary) -> None:
    code, dtype = emitter.code, op.result.dtype
    bits = register_bits(dtype.bits)
    if dtype.is_float:
        _float_instruction(emitter, op, op.kind)
    elif dtype is ir.i1:
        lane_by_lane(emitter, op, partial(integers.negate, code))
    elif op.kind == "abs":
        lane_by_lane(
            emitter, op, lambda x: code.compute(f"abs.s{bits}", bits, exact(code, x, dtype)) if dtype.is_signed else x
        )
    else:
        lane_by_lane(emitter, op, lambda x: integers.subtract(code, -1 if op.kind == "not" else 0, x, bits))


def _shift(code: Assembly, kind: str, dtype: DType, left: Operand, right: Operand) -> Operand:
    bits = register_bits(dtype.bits)
    left = left if kind == "shl" else exact(code, left, dtype)
    if isinstance(right, int) and 0 <= right < bits:
        if kind == "shl":
            return integers.multiply(code, left, 1 << right, bits)
        if not dtype.is_signed or integers.is_non_negative(code, left, bits):
            return integers.shift_right(code, left, right, bits)
    amount = (
        integers.extend(code, right, dtype.bits, 32, False) if dtype.bits < 32 else integers.truncate(code, right, 32)
    )
    return code.compute(f"{kind}.{'b' if kind == 'shl' else type_name(dtype)[0]}{bits}", bits, left, amount)


def _integer_binary(code: Assembly, kind: ir.BinaryKind, dtype: DType, left: Operand, right: Operand) -> Operand:
    """The kinds that look at a number's sign."""
    bits = register_bits(dtype.bits)
    left, right = exact(code, left, dtype), exact(code, right, dtype)
    if kind in ("div", "rem") and isinstance(right, int):
        return (quotient if kind == "div" else remainder)(code, left, right, bits, dtype.is_signed)
    if kind == "rem":  # By way of the quotient, which is often wanted too.
        whole = integers.multiply(code, _integer_binary(code, "div", dtype, left, right), right, bits)
        return integers.subtract(code, left, whole, bits)
    if kind == "div" and bits == 64:
        return wide_quotient(code, left, right, dtype.is_signed)
    if kind == "mulhi" and dtype.bits == 8:
        return integers.shift_right(code, integers.multiply(code, left, right), 8)
    return code.compute(f"{'mul.hi' if kind == 'mulhi' else kind}.{type_name(dtype)[0]}{bits}", bits, left, right)


def _logic(emitter: Emitter, op: ir.Binary, kind: integers.Logic) -> None:
    """Narrow integers that are still packed go a word at a time."""
    code, bits = emitter.code, op.result.dtype.bits
    if bits == 1:
        lane_by_lane(emitter, op, partial(integers.logic, code, kind))
    elif bits < 32 and all(is_packed(code, emitter.tiles[each].registers, bits) for each in op.operands):
        left, right = operand_registers(emitter, op)
        words = [integers.bitwise(code, kind, *pair) for pair in zip(pack(code, left, bits), pack(code, right, bits))]
        emitter.define(op.result, unpack(code, words, bits, len(left)))
    else:
        lane_by_lane(emitter, op, partial(integers.bitwise, code, kind, bits=register_bits(bits)))


_WRAPPING = {"add": integers.add, "sub": integers.subtract, "mul": integers.multiply}
_FLOAT_OPCODES = {"min": "min", "max": "max", "min_nan": "min.NaN", "max_nan": "max.NaN", "div_rn": "div.rn"}


@lowers(ir.Binary)
def _binary(emitter: Emitter, op: ir.Binary) -> None:
    code, kind, dtype = emitter.code, op.kind, op.result.dtype
    bits = register_bits(dtype.bits)
    if dtype.is_float:
        # The assembler contracts a product and a sum only if neither names its rounding.
        may_fuse = emitter.options.enable_fp_fusion and dtype.bits > 16
        default = "div.full" if (kind, bits) == ("div", 32) else kind if may_fuse and kind != "div" else f"{kind}.rn"
        _float_instruction(emitter, op, _FLOAT_OPCODES.get(kind, default))
    elif kind == "and" or kind == "or" or kind == "xor":
        _logic(emitter, op, kind)
    elif kind in _WRAPPING:
        lane_by_lane(emitter, op, partial(_WRAPPING[kind], code, bits=bits))
    else:
        lane_by_lane(emitter, op, partial(_shift if kind in ("shl", "shr") else _integer_binary, code, kind, dtype))


@lowers(ir.Fma)
def _fma(emitter: Emitter, op: ir.Fma) -> None:
    _float_instruction(emitter, op, "fma.rn")


@lowers(ir.Compare)
def _compare(emitter: Emitter, op: ir.Compare) -> None:
    code, dtype = emitter.code, op.left.dtype

    def compare(left: Operand, right: Operand) -> Operand:
        if dtype is ir.i1:
            return integers.logic(code, "xor", integers.logic(code, "xor", left, right), int(op.predicate == "eq"))
        if dtype.is_float:
            opcode = f"setp.{'neu' if op.predicate == 'ne' else op.predicate}.{dtype}"
            return code.compute(opcode, 1, typed(code, left, dtype), typed(code, right, dtype))
        left, right = exact(code, left, dtype), exact(code, right, dtype)
        return integers.compare(code, op.predicate, left, right, register_bits(dtype.bits), dtype.is_signed)

    lane_by_lane(emitter, op, compare)


@lowers(ir.Select)
def _select(emitter: Emitter, op: ir.Select) -> None:
    code, element = emitter.code, op.result.element

    def choose(condition: Operand, *choices: Operand) -> Operand:
        if element is ir.f32 and not isinstance(condition, int):  # This form absorbs a negation or an `abs`.
            return code.compute("selp.f32", 32, *(typed(code, each, ir.f32) for each in choices), condition)
        return integers.select(code, condition, choices[0], choices[1], register_bits(element.bits))

    lane_by_lane(emitter, op, choose)


@lowers(ir.AddPointer)
def _add_pointer(emitter: Emitter, op: ir.AddPointer) -> None:
    code, size = emitter.code, op.pointer.type.pointee.size
    if op.offset.element.bits == 32:
        lane_by_lane(emitter, op, partial(integers.index, code, size=size))
    else:
        lane_by_lane(
            emitter, op, lambda at, steps: integers.add(code, at, integers.multiply(code, steps, size, 64), 64)
        )


@lowers(ir.Promise, ir.Bitcast)
def _unchanged(emitter: Emitter, op: ir.Promise | ir.Bitcast) -> None:
    emitter.define(op.result, operand_registers(emitter, op)[0])
