"""A kernel's parameters."""

from __future__ import annotations

from tegula import ir
from tegula.backends.cuda.codegen import integers
from tegula.backends.cuda.codegen.assembly import Operand
from tegula.backends.cuda.codegen.emitter import Emitter
from tegula.backends.cuda.codegen.packing import register_bits


def parameter_type(value: ir.Value) -> str:
    element = value.element
    return f"{'f' if element.is_float and element.bits >= 32 else 'u'}{8 * element.size}"


def load_parameters(emitter: Emitter) -> None:
    code = emitter.code
    for number, (parameter, value) in enumerate(zip(emitter.kernel.parameters, emitter.kernel.body.arguments)):
        bits = register_bits(8 * value.element.size)
        loaded: Operand
        loaded = register = code.compute(f"ld.param.{parameter_type(value)}", bits, f"[parameter_{number}]")
        if value.element is ir.i1:
            loaded = integers.compare(code, "ne", register, 0)
        elif value.element.is_integer:
            code.possible_bits[register] = (1 << bits) - (parameter.divisibility & -parameter.divisibility)
        emitter.define(value, [loaded])
