"""The float16 conversions that LLVM calls where the processor has no instruction for them."""

from __future__ import annotations

from functools import cache

from tegula.backends.native.support import load_support
from tegula.backends.native.text import Module, constant

HELPERS = ("__extendhfsf2", "__truncsfhf2", "__truncdfhf2")


def _define_extend(module: Module) -> None:
    f = module.function("widen_half", "float", {"value": "half"})
    bits = f.cast("zext", f.cast("bitcast", f["value"], "i16"), "i32")
    magnitude = f.binary("and", bits, 0x7FFF)
    moved = f.binary("shl", magnitude, 13)
    normal = f.add(moved, (127 - 15) << 23)
    subnormal = f.cast("bitcast", f.binary("fmul", f.cast("sitofp", magnitude, "float"), 2.0**-24), "i32")
    finite = f.select(f.compare("ult", magnitude, 0x400), subnormal, normal)
    result = f.select(f.compare("uge", magnitude, 0x7C00), f.binary("or", moved, 0x7F800000), finite)
    sign = f.binary("shl", f.binary("and", bits, 0x8000), 16)
    f.ret(f.cast("bitcast", f.binary("or", result, sign), "float"))


def _define_truncate(module: Module, source: str) -> None:
    """Round to nearest even, through a double, which holds every float exactly."""
    f = module.function(f"narrow_{source}", "half", {"value": source})
    value = f.cast("fpext", f["value"], "double")
    size = f.intrinsic("fabs", value)
    bits = f.cast("bitcast", size, "i64")
    # 42 bits of the mantissa go. Adding just under half of that, plus the last kept bit, carries exactly when it should.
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
