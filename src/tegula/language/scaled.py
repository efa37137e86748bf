"""Products of matrices in the microscaling formats of the Open Compute Project."""

from __future__ import annotations

import math
from typing import Any

from tegula.errors import CompilationError
from tegula.language.arithmetic import where
from tegula.language.checks import choice, describe, element_type, static_axis
from tegula.language.conversions import convert, reinterpret
from tegula.language.dtypes import bfloat16, dtype, float8e4nv, float8e5, float16, float32, uint8, uint16, uint32
from tegula.language.matrices import dot
from tegula.language.shapes import broadcast_to, expand_dims, join, permute, reshape, trans
from tegula.language.tensors import tensor
from tegula.language.tracing import builtin

__all__ = ["dot_scaled", "fp4_to_fp"]

_FORMATS = {"e2m1": uint8, "e4m3": float8e4nv, "e5m2": float8e5, "bf16": bfloat16, "fp16": float16}


def _stored_as(x: Any, type: dtype, what: str) -> tensor:
    """A tile of `type`, given one or its bits."""
    fits = isinstance(x, tensor) and x.handle.shape and x.dtype.primitive_bitwidth == type.primitive_bitwidth
    if not (fits and (x.dtype == type or x.dtype.is_int())):
        raise CompilationError(f"{what} must be a tile of {type}, or of integers as wide, not {describe(x)}")
    return reinterpret(x, type)


def _decode_e2m1(nibble: tensor, type: dtype) -> tensor:
    """The magnitudes 0, 0.5, 1, 1.5, 2, 3, 4, 6: from 2 on, each code adds half a binade to the bits of 0.5."""
    width = type.ir.mantissa_bits
    half, size = type.ir.exponent_bias - 1 << width, nibble & 7
    return reinterpret(where(size < 2, size * half, (size << width - 1) + half) | (nibble & 8) << 12, type)


@builtin
def fp4_to_fp(src: tensor, elem_type: dtype, axis: int) -> tensor:
    """Bytes that each hold two e2m1 numbers, the first in the low bits, as floats. `axis` doubles in length."""
    type = choice(element_type(elem_type), (float16, bfloat16, float32), "elem_type")
    codes = convert(_stored_as(src, uint8, "packed e2m1 data"), uint16)
    shape = codes.handle.shape
    axis, rank = static_axis(axis, len(shape)), len(shape)
    pairs = join(*(_decode_e2m1(nibble, float16 if type is float16 else bfloat16) for nibble in (codes, codes >> 4)))
    pairs = permute(pairs, *range(axis + 1), rank, *range(axis + 1, rank))
    return convert(reshape(pairs, *shape[:axis], 2 * shape[axis], *shape[axis + 1 :]), type)


def _decode_scale(scale: Any, fast_math: bool, what: str) -> tensor:
    """An integer is e8m0: a bare exponent, where 0 is the denormal 2**-127 and 255 is a NaN."""
    if isinstance(scale, tensor) and scale.dtype.is_floating():
        return convert(scale, float32)
    exponent = convert(_stored_as(scale, uint8, what), uint32)
    factor = reinterpret(where(exponent == 0, 1 << 22, exponent << 23), float32)
    return factor if fast_math else where(exponent == 255, math.nan, factor)


def _operand(side: str, x: Any, scale: Any, format: str, k_pack: bool, type: dtype, fast_math: bool) -> tensor:
    """One side of the product as plain numbers of `type`."""
    k_axis, other_axis = (-1, -2) if side == "lhs" else (-2, -1)
    x = _stored_as(x, _FORMATS[format], f"{side} in the format {format}")
    if len(x.shape) not in (2, 3):
        raise CompilationError(f"{side} must be a matrix or a batch of them, not {describe(x)}")
    if not k_pack and format != "e2m1":
        raise CompilationError(f"{side}_k_pack=False needs the format e2m1, not {format}")
    x = fp4_to_fp(x, type, k_axis if k_pack else other_axis) if format == "e2m1" else convert(x, type)
    if scale is None:
        return x
    factor, shape = _decode_scale(scale, fast_math, f"{side}_scale"), x.handle.shape
    *leading, groups = factor.handle.shape or (0,)
    group = 16 if scale.dtype.is_fp8e4nv() else 32
    if leading != [*shape[:-2], shape[other_axis]] or shape[k_axis] != group * groups:
        raise CompilationError(
            f"{side}_scale must have the shape {[*shape[:-2], shape[other_axis], max(1, shape[k_axis] // group)]}, one "
            f"for each {group} elements along K, but has {list(factor.handle.shape)}",
            hint="rhs_scale is not transposed: K is its last axis too" if side == "rhs" else None,
        )
    wide = float32 if type is float16 or scale.dtype.is_standard_floating() else type  # Wide enough for the scale.
    factor = broadcast_to(expand_dims(convert(factor, wide), -1), *leading, groups, shape[k_axis] // groups)
    factor = reshape(factor, *leading, shape[k_axis])
    return convert(convert(x, wide) * (factor if side == "lhs" else trans(factor)), type)


@builtin
def dot_scaled(
    lhs: tensor,
    lhs_scale: tensor | None,
    lhs_format: str,
    rhs: tensor,
    rhs_scale: tensor | None,
    rhs_format: str,
    acc: tensor | None = None,
    fast_math: bool = False,
    lhs_k_pack: bool = True,
    rhs_k_pack: bool = True,
    out_dtype: dtype = float32,
) -> tensor:
    """`(lhs * lhs_scale) @ (rhs * rhs_scale) + acc`, where one scale serves 32 elements along K (16, if it is e4m3).

    The scales are `[M, K // 32]` and `[N, K // 32]`. The scaled operands are rounded to `bfloat16`, or to `float16`
    if either format is "fp16". `fast_math` lets a NaN scale act as infinity.
    """
    formats = choice(lhs_format, _FORMATS, "lhs_format"), choice(rhs_format, _FORMATS, "rhs_format")
    choice(element_type(out_dtype), (float32,), "out_dtype")
    type = float16 if "fp16" in formats else bfloat16
    left = _operand("lhs", lhs, lhs_scale, lhs_format, lhs_k_pack, type, fast_math)
    return dot(left, _operand("rhs", rhs, rhs_scale, rhs_format, rhs_k_pack, type, fast_math), acc)
