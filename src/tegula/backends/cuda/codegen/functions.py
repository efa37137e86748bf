"""Lowers the math functions that the GPU has instructions for. Shared expansions take care of the others."""

from __future__ import annotations

import math
import re
from functools import partial

from tegula import ir
from tegula.backends.cuda.codegen.arithmetic import lane_by_lane
from tegula.backends.cuda.codegen.assembly import Assembly, Operand
from tegula.backends.cuda.codegen.emitter import Emitter, lowers
from tegula.backends.cuda.codegen.numbers import constant_bits, type_name, typed
from tegula.ir import f32

# `{0}` is the first argument's type.
_EXACT = {
    "floor": "cvt.rmi.{0}.{0}",
    "ceil": "cvt.rpi.{0}.{0}",
    "trunc": "cvt.rzi.{0}.{0}",
    "rint": "cvt.rni.{0}.{0}",
    "sqrt": "sqrt.rn.{0}",
    "rcp": "rcp.rn.{0}",
    "copysign": "copysign.{0}",
    "saturatef": "cvt.sat.f32.f32",
    "popc": "popc.b{bits}",
    "clz": "clz.b{bits}",
    "brev": "brev.b{bits}",
    "mul24": "mul24.lo.{0}",
}
_APPROXIMATE = {
    "exp": "ex2.approx.ftz.f32",
    "exp2": "ex2.approx.ftz.f32",
    "log2": "lg2.approx.f32",
    "sqrt": "sqrt.approx.ftz.f32",
    "rsqrt": "rsqrt.approx.ftz.f32",
    "rcp": "rcp.approx.ftz.f32",
    "sin": "sin.approx.f32",
    "cos": "cos.approx.f32",
    "tanh": "tanh.approx.f32",
}
_SEQUENCES = {"exp": _APPROXIMATE["exp"], "quotient": _APPROXIMATE["rcp"]}  # By the instruction at their heart.
_LOG2_E = math.log2(math.e)
_ROUNDER = 1.5 * 2**23  # Floats near it are whole numbers.
_ROUNDINGS = {"rn": "rn", "rz": "rz", "rd": "rm", "ru": "rp"}
_DIRECTED = re.compile(r"(add|sub|mul|div|fma|sqrt|rcp|\w+2\w+)_(r[nzdu])")


def _is_approximate(op: ir.Math) -> bool:
    return op.approximate and op.dtype is f32 and op.function in _APPROXIMATE


def opcode_of(op: ir.Math) -> str | None:
    """The instruction for `op`, or the one at the heart of its few, if there is one."""
    source, result = op.arguments[0].dtype, op.dtype
    if _is_approximate(op):
        return _APPROXIMATE[op.function]
    if op.function in _SEQUENCES and result is f32:
        return _SEQUENCES[op.function]
    if op.function in _EXACT:
        return _EXACT[op.function].format(type_name(source), bits=source.bits)
    if not (match := _DIRECTED.fullmatch(op.function)):
        return None
    name, rounding = match[1], _ROUNDINGS[match[2]]
    if "2" not in name:
        return f"{name}.{rounding}.{result}"
    return f"cvt.{rounding}{'i' if result.is_integer else ''}.{type_name(result)}.{type_name(source)}"


def _number(code: Assembly, value: float) -> Operand:
    return typed(code, constant_bits(value, f32), f32)


def _rough_exp(code: Assembly, operand: Operand) -> Operand:
    """The square of `exp(x / 2)` reaches the denormals in three instructions; scaling the argument takes five."""
    power = code.compute("mul.rn.f32", 32, operand, _number(code, _LOG2_E / 2))
    root = code.compute(_APPROXIMATE["exp"], 32, power)
    return code.compute("mul.f32", 32, root, root)


def _exp(code: Assembly, operand: Operand) -> Operand:
    """`2**n * ex2(x * log2(e) - n)` for the nearest `n` that makes `2**n` normal. The difference has all its digits."""
    number, fma = partial(_number, code), partial(code.compute, "fma.rn.f32", 32)
    high, zero = f32.fit(_LOG2_E), _ROUNDER + f32.exponent_bias
    biased = fma(operand, number(high), number(zero))  # Its low bits are the exponent field of `2**n`.
    biased = code.compute("min.f32", 32, code.compute("max.f32", 32, biased, number(zero - 126)), number(zero + 127))
    minus_n = code.compute("sub.rn.f32", 32, number(zero), biased)
    fraction = fma(operand, number(_LOG2_E - high), fma(operand, number(high), minus_n))
    power = code.compute("shl.b32", 32, biased, f32.mantissa_bits)
    return code.compute("mul.rn.f32", 32, code.compute(_APPROXIMATE["exp"], 32, fraction), power)


def _quotient(code: Assembly, dividend: Operand, divisor: Operand) -> Operand:
    """Markstein's steps: refine the reciprocal, and then correct the product by its exact remainder."""
    fma, one = partial(code.compute, "fma.rn.f32", 32), _number(code, 1.0)
    rough, negated = code.compute(_APPROXIMATE["rcp"], 32, divisor), code.compute("neg.f32", 32, divisor)
    reciprocal = fma(rough, fma(negated, rough, one), rough)
    estimate = code.compute("mul.rn.f32", 32, dividend, reciprocal)
    return fma(fma(negated, estimate, dividend), reciprocal, estimate)


@lowers(ir.Math)
def _math(emitter: Emitter, op: ir.Math) -> None:
    code, opcode = emitter.code, opcode_of(op)
    assert opcode, f"{op.function} was not expanded"

    def apply(*row: Operand) -> Operand:
        operands = [code.in_register(each, argument.element.bits) for each, argument in zip(row, op.arguments)]
        if op.function == "exp":
            return (_rough_exp if op.approximate else _exp)(code, *operands)
        if op.function == "quotient":
            return _quotient(code, *operands)
        return code.compute(opcode, op.dtype.bits, *(operands[::-1] if op.function == "copysign" else operands))

    lane_by_lane(emitter, op, apply)
