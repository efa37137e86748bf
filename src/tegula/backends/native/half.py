"""Narrow floats in integer operations, and the float16 helpers that LLVM calls where there is no instruction."""

from __future__ import annotations

from functools import cache

from tegula.backends.native.support import load_support
from tegula.backends.native.text import Function, Module, Operand, constant, with_element
from tegula.ir.types import DType, f8e4b8, f8e4nv, f8e5, f8e5b16, f16

HELPERS = ("__extendhfsf2", "__truncsfhf2", "__truncdfhf2")


def widen_to_float(f: Function, stored: Operand, dtype: DType) -> Operand:
    """The exact `float`s of `f16` or 8-bit floats, given as integers."""
    integers, floats = with_element(stored.type, "i32"), with_element(stored.type, "float")
    sign_bit, first_normal = 1 << dtype.bits - 1, 1 << dtype.mantissa_bits
    bits = f.cast("zext", stored, integers)
    magnitude = f.binary("and", bits, sign_bit - 1)
    moved = f.binary("shl", magnitude, 23 - dtype.mantissa_bits)
    spacing = 2.0 ** (1 - dtype.exponent_bias - dtype.mantissa_bits)
    subnormal = f.cast("bitcast", f.binary("fmul", f.cast("sitofp", magnitude, floats), spacing), integers)
    result = f.select(
        f.compare("slt", magnitude, first_normal), subnormal, f.add(moved, 127 - dtype.exponent_bias << 23)
    )
    not_a_number = constant(integers, 0x7FC00000)
    if dtype in (f16, f8e5):
        result = f.select(
            f.compare("sge", magnitude, sign_bit - first_normal), f.binary("or", moved, 0x7F800000), result
        )
    elif dtype is f8e4nv:
        result = f.select(f.compare("eq", magnitude, sign_bit - 1), not_a_number, result)
    elif dtype in (f8e4b8, f8e5b16):
        result = f.select(f.compare("eq", bits, sign_bit), not_a_number, result)
    sign = f.binary("shl", f.binary("and", bits, sign_bit), 32 - dtype.bits)
    return f.cast("bitcast", f.binary("or", result, sign), floats)


def _define_extend(module: Module) -> None:
    f = module.function("widen_half", "float", {"value": "half"})
    f.ret(widen_to_float(f, f.cast("bitcast", f["value"], "i16"), f16))


def _define_truncate(module: Module, source: str) -> None:
    """Round to nearest even, through a double, which holds every float exactly."""
    f = module.function(f"narrow_{source}", "half", {"value": source})
    value = f.cast("fpext", f["value"], "double")
    size = f.intrinsic("fabs", value)
    bits = f.cast("bitcast", size, "i64")
    # 42 bits of the mantissa go. Adding just under half of that, plus the last kept bit, carries just when it should.
    rounded = f.add(f.add(bits, (1 << 41) - 1), f.binary("and", f.binary("lshr", bits, 42), 1))
    normal = f.intrinsic("smin", f.add(f.binary("lshr", rounded, 42), -(1023 - 15) << 10), constant("i64", 0x7C00))
    # Doubles near 2**28 are 2**-24 apart, as subnormal halves are, so the addition rounds and leaves their count.
    subnormal = f.binary("and", f.cast("bitcast", f.binary("fadd", size, 2.0**28), "i64"), 0x7FF)
    number = f.select(f.compare("olt", size, 2.0**-14), subnormal, normal)
    magnitude = f.select(f.compare("ord", size, size), number, 0x7E00)
    sign = f.binary("and", f.binary("lshr", f.cast("bitcast", value, "i64"), 48), 0x8000)
    f.ret(f.cast("bitcast", f.cast("trunc", f.binary("or", magnitude, sign), "i16"), "half"))


def half_module() -> Module:
    module = Module()
    _define_extend(module)
    _define_truncate(module, "float")
    _define_truncate(module, "double")
    return module


@cache
def half_helpers() -> dict[str, int]:
    """The address of each of `HELPERS`."""
    ours = ("widen_half", "narrow_float", "narrow_double")
    library = load_support(half_module, ours)
    return {helper: library[name] for helper, name in zip(HELPERS, ours)}
