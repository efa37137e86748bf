"""PTX's instructions on floats, and its conversions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from tegula.ir import DType, bf16, f16, f32, f64, i32, u8, u16, u32
from tegula.ir.types import f8e4nv, f8e5
from tegula.passes.expansions.casts import E2M1, decode, encode
from tegula.passes.expansions.directed import WHOLE_FUNCTIONS, float_to_integer, integer_to_float, redirect
from tegula.passes.expansions.floats import flip_sign, smallest_normal, with_sign
from tegula.passes.expansions.inline_ptx.machine import TYPES, Call, UntranslatableError, pack_bits, unpack_bits
from tegula.passes.expansions.lanes import Lane, at_least, clamp, fma, where

FLOAT_TYPES = ("f16", "bf16", "f32", "f64", "f16x2", "bf16x2")
_ROUNDINGS = {"rn": "rn", "rz": "rz", "rm": "rd", "rp": "ru"}
_FUNCTIONS = {"ex2": "exp2", "lg2": "log2", "sin": "sin", "cos": "cos", "tanh": "tanh", "rsqrt": "rsqrt"}
_ARITHMETIC: dict[str, tuple[int, Callable[..., Lane]]] = {
    "add": (2, operator.add),
    "sub": (2, operator.sub),
    "mul": (2, operator.mul),
    "div": (2, operator.truediv),
    "fma": (3, fma),
    "rcp": (1, lambda x: 1 / x),
    "sqrt": (1, lambda x: x.call("sqrt")),
    "abs": (1, abs),
    "neg": (1, operator.neg),
    "copysign": (2, lambda sign, x: flip_sign(abs(x), sign)),
}
FLOAT_INSTRUCTIONS = (*_ARITHMETIC, *_FUNCTIONS, "mad", "min", "max")


def flushed(x: Lane) -> Lane:
    return where(abs(x) < smallest_normal(x.dtype), x * 0.0, x)


def _finisher(call: Call, flushes: bool) -> Callable[[Lane], Lane]:
    """What `.ftz`, `.sat` and `.relu` do to a result."""
    saturates, rectifies = call.take("sat"), call.take("relu")

    def finish(x: Lane) -> Lane:
        x = flushed(x) if flushes else x
        if saturates:
            return where(x > 0, where(x < 1, x, 1.0), 0.0)
        return at_least(x, 0.0) if rectifies else x

    return finish


def _operation(call: Call, dtype: DType) -> tuple[int, Callable[..., Lane]]:
    name, rounding = "fma" if call.name == "mad" else call.name, call.take(*_ROUNDINGS)
    call.take("approx", "full")
    if name in _FUNCTIONS:
        return 1, lambda x: (x if dtype is f64 else x.to(f32)).call(_FUNCTIONS[name], approximate=True).to(dtype)
    if name in ("min", "max"):
        kind: Any = name + "_nan" * bool(call.take("NaN"))
        return 2, lambda x, y: x.binary(kind, y)
    arity, function = _ARITHMETIC[name]
    if rounding is None or (rounding == "rn" and dtype.bits == 16) or name in ("abs", "neg", "copysign"):
        return arity, function
    if dtype.bits == 16:
        raise UntranslatableError(f"`{call.instruction.opcode}` can only round to nearest")
    return arity, lambda x, *others: x.call(f"{name}_{_ROUNDINGS[rounding]}", *others)


def float_instruction(call: Call) -> None:
    type_name, flushes = call.need(*FLOAT_TYPES), bool(call.take("ftz"))
    dtype = TYPES[type_name.removesuffix("x2")]
    (arity, function), finish = _operation(call, dtype), _finisher(call, flushes)
    sources = call.sources(*[u32 if type_name.endswith("x2") else dtype] * arity)
    halves = zip(*(unpack_bits(source, dtype) for source in sources))
    call.finish(pack_bits([finish(function(*(map(flushed, half) if flushes else half))) for half in halves]))


def classify(call: Call) -> None:
    kind = call.need("finite", "infinite", "number", "notanumber", "normal", "subnormal")
    (x,) = call.sources(TYPES[call.need("f32", "f64")])
    size = abs(x)
    finite, denormal = size < math.inf, (size < smallest_normal(x.dtype)) & (x != 0)
    answers = {"finite": finite, "infinite": size == math.inf, "normal": finite & ~denormal, "subnormal": denormal}
    call.finish({**answers, "number": x == x, "notanumber": x != x}[kind])


_SMALL_TYPES = {"f16x2": f16, "bf16x2": bf16, "e4m3x2": f8e4nv, "e5m2x2": f8e5}


def convert_instruction(call: Call) -> None:
    target, source = (call.need(*TYPES, *_SMALL_TYPES, "e2m1x2", "tf32") for _ in range(2))
    if target == "tf32":
        _to_tf32(call)
    elif target.endswith("x2"):
        _convert_pair(call, target, source)
    elif source not in TYPES:
        raise UntranslatableError(f"`{call.instruction.opcode}` is not a conversion")
    else:
        (x,), flushes = call.sources(TYPES[source]), bool(call.take("ftz"))
        x = flushed(x) if flushes and x.dtype is f32 else x
        if TYPES[target].is_float:
            call.finish(_finisher(call, flushes and target == "f32")(_to_float(call, x, TYPES[target])))
        else:
            call.finish(_to_integer(call, x, TYPES[target]))


def _to_integer(call: Call, x: Lane, dtype: DType) -> Lane:
    saturates = call.take("sat")
    if x.dtype.is_float:
        rounding = _ROUNDINGS[call.need(*(f"{name}i" for name in _ROUNDINGS))[:-1]]
        return float_to_integer(x if x.dtype is f64 else x.to(f32), dtype, rounding)
    if saturates:
        x = clamp(x, max(dtype.lowest, x.dtype.lowest), min(dtype.highest, x.dtype.highest))
    return x.to(dtype)


def _to_float(call: Call, x: Lane, dtype: DType) -> Lane:
    if whole := call.take(*(f"{name}i" for name in _ROUNDINGS)):
        return (x if x.dtype is f64 else x.to(f32)).call(WHOLE_FUNCTIONS[_ROUNDINGS[whole[:-1]]]).to(dtype)
    rounding = _ROUNDINGS[call.take(*_ROUNDINGS) or "rn"]
    return _rounded(x, dtype, rounding, bool(call.take("satfinite")))


def _rounded(x: Lane, dtype: DType, rounding: str, stays_finite: bool) -> Lane:
    if stays_finite and dtype.bits == 16 and x.dtype.is_float:
        largest = (2 - 2.0**-dtype.mantissa_bits) * 2.0**dtype.exponent_bias
        x = clamp(x, -largest, largest)
    if x.dtype.is_integer:
        if rounding == "rn" or dtype.bits > 16:
            return integer_to_float(x, dtype, rounding)
        x = integer_to_float(x, f32, "odd")
    nearest = x.to(dtype)
    if rounding == "rn" or x.dtype.bits <= dtype.bits:
        return nearest
    back = nearest.to(x.dtype)
    return redirect(nearest, x > back, x < back, rounding)


def _convert_pair(call: Call, target: str, source: str) -> None:
    """Of two `f32` sources, the first goes to the upper half."""
    if source == "f32":
        halves = call.sources(f32, f32)[::-1]
    elif source == "e2m1x2":
        byte = call.sources(u8)[0].to(i32)
        halves = [decode(byte, E2M1), decode(byte >> 4, E2M1)]
    elif source in _SMALL_TYPES:
        dtype = _SMALL_TYPES[source]
        halves = [half.to(f32) for half in unpack_bits(call.sources(u32 if dtype.bits == 16 else u16)[0], dtype)]
    else:
        raise UntranslatableError(f"`{call.instruction.opcode}` is not a conversion")
    rounding, stays_finite, finish = call.need("rn", "rz"), bool(call.take("satfinite")), _finisher(call, False)
    low, high = map(finish, halves)
    if target == "e2m1x2":
        low, high = (encode(where(half != half, math.inf, half), E2M1) for half in (low, high))
        call.finish((high << 4 | low).to(u8))
    else:
        call.finish(pack_bits([_rounded(half, _SMALL_TYPES[target], rounding, stays_finite) for half in (low, high)]))


def _to_tf32(call: Call) -> None:
    """It keeps 10 bits of the mantissa's 23."""
    (x,), rounding = call.sources(f32), call.need("rna", "rn", "rz")
    bits = abs(x).unsigned
    if rounding != "rz":
        bits += 0x1000 if rounding == "rna" else (bits >> 13 & 1) + 0xFFF
    if call.take("satfinite"):
        bits = bits.binary("min", 0x7F7FFFFF)
    call.finish(_finisher(call, False)(where(x != x, math.nan, with_sign((bits & ~0x1FFF).view(f32), x))))
