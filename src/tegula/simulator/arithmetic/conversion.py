"""`cvt`, between all integer and floating-point types."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tegula.ptx import TYPE_BITS
from tegula.simulator.arithmetic.floating import clamp
from tegula.simulator.arithmetic.operation import DTYPES, INTEGER_TYPES, UNSIGNED, Array, Modifiers, Operation
from tegula.simulator.arithmetic.rounding import FORMATS, TO_INTEGER, exact_sum

Conversion = Callable[[Array], Array]
_INTEGRAL_MODES = ("rni", "rzi", "rmi", "rpi")


def _between_integers(modifiers: Modifiers, result: str, source: str) -> Conversion:
    dtype = DTYPES[result]
    if not modifiers.flag("sat"):
        return lambda a: a.astype(dtype)
    to, of = np.iinfo(dtype), np.iinfo(DTYPES[source])
    return lambda a: np.clip(a, max(to.min, of.min), min(to.max, of.max)).astype(dtype)


def _to_integer(modifiers: Modifiers, result: str, source: str) -> Conversion:
    to_integer, flush = TO_INTEGER[modifiers.choice(_INTEGRAL_MODES)[:2]], modifiers.flag("ftz")
    modifiers.flag("sat")  # The conversion saturates in any case.
    dtype, bits = DTYPES[result], TYPE_BITS[result]
    limits = np.iinfo(dtype)
    from_nan = np.array(1 << bits - 1 if source == "f64" or bits == 64 else 0, UNSIGNED[bits]).view(dtype)

    def convert(held: Array) -> Array:
        values = np.maximum(to_integer(FORMATS[source].decode(held, flush)), float(limits.min))
        converted = np.where(values >= float(limits.max + 1), dtype.type(limits.max), values.astype(dtype))
        return np.where(np.isnan(values), from_nan, converted)

    return convert


def _from_integer(modifiers: Modifiers, result: str, source: str) -> Conversion:
    format, mode, saturate = FORMATS[result], modifiers.choice(TO_INTEGER), modifiers.flag("sat")
    modifiers.flag("ftz")  # No integer is subnormal.
    if mode == "rn" and result in ("f32", "f64") and not saturate:
        return lambda a: a.astype(format.dtype)

    def convert(a: Array) -> Array:
        low = a & 0x7F if TYPE_BITS[source] < 64 else a & 0xFFFFFFFF
        rounded = format.round_inexact(*exact_sum((a - low).astype(np.float64), low.astype(np.float64)), mode)
        return format.encode(clamp(rounded, saturate, False))

    return convert


def _between_floats(modifiers: Modifiers, result: str, source: str) -> Conversion:
    to, of = FORMATS[result], FORMATS[source]
    integral, mode = modifiers.choice(_INTEGRAL_MODES, ""), modifiers.choice(TO_INTEGER, "rn")
    flush, saturate, relu, finite = map(modifiers.flag, ("ftz", "sat", "relu", "satfinite"))
    if mode == "rn" and not (integral or flush or saturate or relu or finite):
        if source == "f32" and result in ("f16", "bf16"):
            return to.encode
        if source == "bf16" and result == "f32":  # A shift, which keeps a NaN's payload.
            return lambda held: held.astype(np.uint32) << 16
        if result in ("f32", "f64"):
            return lambda held: to.encode(of.decode(held))

    def convert(held: Array) -> Array:
        values = of.decode(held, flush and source == "f32")
        values = clamp(TO_INTEGER[integral[:2]](values) if integral else to.round(values, mode), saturate, relu)
        if finite:
            values = np.clip(values, -to.largest, to.largest)
        return to.encode(to.flush(values) if flush and result == "f32" else values)

    return convert


def _pack_saturated(modifiers: Modifiers) -> Operation:
    result, source = modifiers.choice(("u16", "s16", "u8", "s8")), modifiers.choice(("s32",))
    narrow, bits = _between_integers(modifiers, result, source), TYPE_BITS[result]

    def compute(a: Array, b: Array, *rest: Array) -> Array:
        high, low = (narrow(half).view(UNSIGNED[bits]).astype(np.uint32) for half in (a, b))
        return high << bits | low | (rest[0] << 16 if rest else 0)

    return Operation(compute, "b32", (source, source, modifiers.choice(("b32",))) if bits == 8 else (source, source))


def _convert(modifiers: Modifiers) -> Operation:
    if modifiers.flag("pack"):
        return _pack_saturated(modifiers)
    result, source = modifiers.type(), modifiers.type()
    to, of = result.removesuffix("x2"), source.removesuffix("x2")
    if any(type not in INTEGER_TYPES and type not in FORMATS for type in (to, of)):
        raise modifiers.unsupported()
    if source != of and result == to:  # A pair converts only to a pair.
        raise modifiers.unsupported()
    if of in INTEGER_TYPES:
        convert = (_between_integers if to in INTEGER_TYPES else _from_integer)(modifiers, to, of)
    else:
        convert = (_to_integer if to in INTEGER_TYPES else _between_floats)(modifiers, to, of)
    if result == to:
        return Operation(convert, result, (source,))
    pair, half = DTYPES[result], DTYPES[of]
    if source != of:
        return Operation(lambda a: convert(np.ascontiguousarray(a).view(half)).view(pair), result, (source,))
    shift = TYPE_BITS[to]
    return Operation(lambda high, low: convert(high).astype(pair) << shift | convert(low), result, (source, source))


OPERATIONS: dict[str, Callable[[Modifiers], Operation]] = {"cvt": _convert}
