"""The functions that a `Math` op can name, and their types. The names and meanings are libdevice's.

A name that ends in `_rn`, `_rz`, `_rd` or `_ru` rounds its exact result to nearest, towards zero, down or up.
Two functions are ours. `scale(x, n)` is `x * 2**n` rounded once, for an `x` within a few binades of one and a whole
float `n` whose size is below twice the exponent bias. `quotient(x, y)` is `x / y` rounded once, but for the sign of a
zero, where both are far from overflow and underflow; `x` may be tiny if `y` is 1 or 2.
"""

from __future__ import annotations

from typing import NamedTuple

from tegula.ir.types import DType, f32, f64, i32, i64, u32, u64

ROUNDINGS = ("rn", "rz", "rd", "ru")
INTEGER_NAMES = {"int": i32, "uint": u32, "ll": i64, "ull": u64}
FLOAT_NAMES = {"float": f32, "double": f64}


class Signature(NamedTuple):
    arguments: tuple[DType, ...]
    result: DType


FUNCTIONS: dict[str, list[Signature]] = {}


def _declare(names: str, arguments: tuple[DType, ...], result: DType) -> None:
    """A `*` in a name stands for each of the roundings."""
    for pattern in names.split():
        for name in dict.fromkeys(pattern.replace("*", rounding) for rounding in ROUNDINGS):
            FUNCTIONS.setdefault(name, []).append(Signature(arguments, result))


for _name, _real in FLOAT_NAMES.items():
    _declare("floor ceil trunc rint round logb sqrt rsqrt rcp cbrt rcbrt sqrt_* rcp_*", (_real,), _real)
    _declare("exp exp2 exp10 expm1 log log2 log10 log1p sinh cosh tanh asinh acosh atanh", (_real,), _real)
    _declare("sin cos tan sinpi cospi asin acos atan", (_real,), _real)
    _declare("erf erfc erfcx erfinv erfcinv normcdf normcdfinv lgamma tgamma", (_real,), _real)
    _declare("j0 j1 y0 y1 cyl_bessel_i0 cyl_bessel_i1", (_real,), _real)
    _declare("copysign nextafter fdim fmod remainder pow atan2 hypot rhypot scale quotient", (_real, _real), _real)
    _declare("add_* sub_* mul_* div_*", (_real, _real), _real)
    _declare("fma_* norm3d rnorm3d", (_real,) * 3, _real)
    _declare("norm4d rnorm4d", (_real,) * 4, _real)
    _declare("ldexp pow", (_real, i32), _real)
    _declare("jn yn", (i32, _real), _real)
    _declare("ilogb signbit", (_real,), i32)
    _declare("llrint llround", (_real,), i64)
    for _integer_name, _integer in INTEGER_NAMES.items():
        _declare(f"{_name}2{_integer_name}_*", (_real,), _integer)
        _declare(f"{_integer_name}2{_name}_*", (_integer,), _real)

_declare("saturatef rsqrt_rn", (f32,), f32)
_declare("double2float_*", (f64,), f32)
_declare("rcp64h", (f64,), f64)
_declare("double2hiint double2loint", (f64,), i32)
_declare("hiloint2double", (i32, i32), f64)
_declare("byte_perm", (i32, i32, i32), i32)

for _integer in i32, i64:
    _declare("clz popc ffs", (_integer,), i32)
    _declare("brev", (_integer,), _integer)

for _integer in i32, u32:
    _declare("mul24 hadd rhadd", (_integer, _integer), _integer)
    _declare("sad", (_integer, _integer, u32), _integer)
