"""Conversions between number formats, each rounded exactly once."""

from __future__ import annotations

from typing import Any

import numpy as np

from tegula.ir.types import DType, Element, PointerType, bf16, f8e4b15, f32, f64

Array = Any  # A NumPy array, or a NumPy scalar.

_LARGEST_OF_8_BITS = {"f8e4nv": 448.0, "f8e5": 57344.0, "f8e4b8": 240.0, "f8e5b16": 57344.0, "f8e4b15": 1.75}


def storage_of(element: Element) -> np.dtype[Any]:
    """The NumPy type that holds an element. A pointer is its address."""
    return np.dtype(np.int64) if isinstance(element, PointerType) else element.numpy


def convert(values: Array, source: Element, target: Element, rounding: str = "rtne") -> Array:
    """What `Cast` gives."""
    if not source.is_float and not target.is_float:
        return values.astype(storage_of(target))
    assert isinstance(source, DType) and isinstance(target, DType)
    if not source.is_float:
        return round_to(_widen_integers(values), target) if target is bf16 else values.astype(target.numpy)
    exact = to_double(values, source)
    return round_to(exact, target, rounding) if target.is_float else _truncate(exact, target)


def to_double(values: Array, dtype: DType) -> Array:
    if dtype is not f8e4b15:
        return values.astype(np.float64)
    # It has the exponent bias of f16: s eeee mmm is the f16 s 0eeee mmm0000000.
    bits = values.astype(np.uint16)
    return ((bits & 0x80) << 8 | (bits & 0x7F) << 7).view(np.float16).astype(np.float64)


def round_to(exact: Array, dtype: DType, rounding: str = "rtne") -> Array:
    """Round doubles to the nearest `dtype`, or towards zero."""
    if dtype is f64 or (dtype is f32 and rounding == "rtne"):
        return exact.astype(dtype.numpy)
    exponent = np.maximum(np.frexp(exact)[1] - 1, 1 - dtype.exponent_bias)
    spacing = np.ldexp(1.0, exponent - dtype.mantissa_bits)
    rounded = (np.rint if rounding == "rtne" else np.trunc)(exact / spacing) * spacing
    largest = _LARGEST_OF_8_BITS.get(dtype.name) or (2 - 2.0**-dtype.mantissa_bits) * 2.0**dtype.exponent_bias
    if dtype.bits == 8:
        rounded = np.clip(rounded, -largest, largest)
    elif rounding == "rtz":
        rounded = np.where(np.isinf(exact), exact, np.clip(rounded, -largest, largest))
    if dtype is f8e4b15:
        bits = rounded.astype(np.float16).view(np.uint16)
        return (bits >> 8 & 0x80 | bits >> 7 & 0x7F).astype(np.uint8)
    return rounded.astype(dtype.numpy)


def _widen_integers(values: Array) -> Array:
    """Doubles that round to a narrow float as the integers would: bits that do not fit leave a sticky bit."""
    if values.dtype.itemsize < 8:
        return values.astype(np.float64)
    low = values & 0x7FF
    sticky = values - low | (low != 0).astype(values.dtype) << 11
    return np.where(np.abs(values.astype(np.float64)) < 2.0**53, values, sticky).astype(np.float64)


def _truncate(exact: Array, dtype: DType) -> Array:
    """Out of range, any value would do; this saturates and turns NaN into zero, as the GPU does."""
    too_high, too_low = exact >= float(dtype.highest + 1), exact < float(dtype.lowest)
    inside = np.where(too_high | too_low | np.isnan(exact), 0.0, exact).astype(dtype.numpy)
    return np.where(
        too_high, dtype.numpy.type(dtype.highest), np.where(too_low, dtype.numpy.type(dtype.lowest), inside)
    )
