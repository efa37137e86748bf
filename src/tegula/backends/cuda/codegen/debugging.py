"""Lowers printing and assertions, which call the driver's `vprintf` and `__assertfail`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from math import prod

from tegula import ir
from tegula.backends.cuda.codegen import integers
from tegula.backends.cuda.codegen.arithmetic import coordinates
from tegula.backends.cuda.codegen.assembly import Operand, scoped
from tegula.backends.cuda.codegen.casts import cast
from tegula.backends.cuda.codegen.emitter import Emitter, lowers
from tegula.backends.cuda.codegen.grid import program_id
from tegula.ir import DType, Element, integer_type

Argument = tuple[Operand, int]
"""A value and its width in bits."""


def _string(emitter: Emitter, text: str) -> Argument:
    name = emitter.needs.strings.setdefault(text, f"string_{len(emitter.needs.strings)}")
    return emitter.code.compute("cvta.global.u64", 64, name), 64


def _call(emitter: Emitter, function: str, arguments: Sequence[Argument], returns: bool) -> None:
    """The arguments are copied into parameters, within a scope of their own."""
    code = emitter.code
    parameters = [f".param .b{bits} argument_{number}" for number, (_, bits) in enumerate(arguments)]
    result = "(.param .b32 result) " if returns else ""
    emitter.needs.declarations[f".extern .func {result}{function}({', '.join(parameters)});"] = None
    statements = parameters + [".param .b32 result"] * returns
    for number, (operand, bits) in enumerate(arguments):
        statements.append(f"st.param.b{bits} [argument_{number}], {code.in_register(operand, bits)}")
    names = ", ".join(f"argument_{number}" for number in range(len(arguments)))
    statements.append(f"call {'(result), ' * returns}{function}, ({names})")
    code.effect(scoped(statements))


def _call_where(emitter: Emitter, condition: Operand, function: str, arguments: Sequence[Argument]) -> None:
    code, skip = emitter.code, emitter.code.label("skip")
    code.effect(f"bra {skip}", integers.negate(code, condition))
    with code.scope():
        _call(emitter, function, arguments, returns=function == "vprintf")
    code.place(skip)
    code.effect("bar.warp.sync -1")


def _printf(emitter: Emitter, condition: Operand, pattern: str, arguments: Sequence[Argument]) -> None:
    """`vprintf` takes its arguments in local memory, each aligned to its size."""
    code, offset, stores = emitter.code, 0, []
    for operand, bits in arguments:
        offset += -offset % (bits // 8)
        stores.append((bits, offset, code.in_register(operand, bits)))
        offset += bits // 8
    emitter.needs.local_bytes = max(emitter.needs.local_bytes, offset)
    for bits, at, register in stores:
        code.effect(f"st.local.b{bits} [local_memory+{at}], {register}")
    packed = code.compute("cvta.local.u64", 64, "local_memory")
    _call_where(emitter, condition, "vprintf", [_string(emitter, pattern), (packed, 64)])


def _formatted(emitter: Emitter, operand: Operand, element: Element, hexadecimal: bool) -> tuple[str, Argument]:
    code, bits = emitter.code, max(element.bits, 32)
    long = "ll" if bits == 64 else ""
    if hexadecimal or not isinstance(element, DType):
        (raw,) = cast(code, [operand], integer_type(element.bits, False), integer_type(bits, False))
        return f"0x%0{2 * element.size if hexadecimal else 1}{long}x", (raw, bits)
    if element.is_float:
        return "%f", (cast(code, [operand], element, ir.f64)[0], 64)
    (wide,) = cast(code, [operand], element, integer_type(bits, element.is_signed))
    return f"%{long}{'d' if element.is_signed else 'u'}", (wide, bits)


@lowers(ir.Print)
def _print(emitter: Emitter, op: ir.Print) -> None:
    program = [(program_id(emitter, axis), 32) for axis in range(3)]
    start, prefix = "pid (%u, %u, %u)", op.prefix.replace("%", "%%")
    if not op.values:
        _printf(emitter, emitter.owns(emitter.uniform), f"{start}{prefix}\n", program)
    for number, value in enumerate(op.values):
        tile, shape, code = emitter.tiles[value], value.shape, emitter.code
        label = f"(operand {number}) " if len(op.values) > 1 else ""
        place = ", ".join(f"%{len(str(side - 1))}u" for side in shape)
        for flat, operand in zip(coordinates(emitter, tile.columns.register, tile.columns.thread), tile.registers):
            shifted = [
                integers.shift_right(code, flat, prod(shape[axis + 1 :]).bit_length() - 1) for axis in range(len(shape))
            ]
            index = [(integers.bitwise(code, "and", each, side - 1), 32) for each, side in zip(shifted, shape)]
            pattern, argument = _formatted(emitter, operand, value.element, op.hexadecimal)
            text = f"{start} idx ({place}){prefix}{label}{pattern}\n"
            _printf(emitter, emitter.owns(tile.columns), text, [*program, *index, argument])


@lowers(ir.Assert)
def _assert(emitter: Emitter, op: ir.Assert) -> None:
    code, where = emitter.code, op.location
    holds = reduce(partial(integers.logic, code, "and"), emitter.tiles[op.condition].registers)
    file, line = _string(emitter, where.file if where else "unknown"), (where.line if where else 0, 32)
    arguments = [_string(emitter, op.message), file, line, _string(emitter, emitter.kernel.name), (1, 64)]
    _call_where(emitter, integers.negate(code, holds), "__assertfail", arguments)
