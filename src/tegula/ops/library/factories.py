"""New tensors from numbers."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch

import tegula.language as tl
from tegula.language.extra import libdevice
from tegula.ops.dtypes import FLOATS, NUMBERS, computing_type, fits, number_type
from tegula.ops.elements import map_elements
from tegula.ops.geometry import Shape
from tegula.ops.library.movement import fill_, full
from tegula.ops.operands import As, Index, coordinate
from tegula.ops.planning import Tensor, Tile, empty, empty_like, is_cuda, require
from tegula.ops.registry import implements


def default_type(dtype: Any) -> Any:
    return dtype or torch.get_default_dtype()


def like(x: Tensor, dtype: Any, layout: Any, device: Any, pin_memory: Any, memory_format: Any) -> Tensor:
    return empty_like(x, dtype, memory_format)


def _filled(value: int, shape: Shape, dtype: Any, *options: Any) -> Tensor:
    return full(shape, value, default_type(dtype))


def _filled_like(value: int, *arguments: Any) -> Tensor:
    return fill_(like(*arguments), value)


def _new_filled(value: Any, x: Tensor, shape: Shape, dtype: Any, *options: Any) -> Tensor:
    return full(shape, value, dtype or x.dtype)


for _name, _value in {"zeros": 0, "ones": 1}.items():
    implements(_name)(partial(_filled, _value))
    implements(f"{_name}_like")(partial(_filled_like, _value))
    implements(f"new_{_name}")(partial(_new_filled, _value))
implements("zero_")(lambda x: fill_(x, 0))
implements("full")(lambda shape, value, dtype, *options: full(shape, value, dtype or number_type(value)))
implements("full_like")(lambda x, value, *options: _filled_like(value, x, *options))
implements("new_full")(lambda x, shape, value, *options: _new_filled(value, x, shape, *options))
implements("scalar_tensor")(lambda value, *options: _filled(value, (), *options))


@implements("eye.m")
def eye(rows: int, columns: int, dtype: Any, *options: Any) -> Tensor:
    out = empty((rows, columns), default_type(dtype))
    map_elements(_is_zero, [out], Index([1, -1]))
    return out


def _is_zero(x: Tile) -> Tile:
    return x == 0


implements("eye")(lambda size, *options: eye(size, size, *options))


def empty_range(start: Any, end: Any, step: Any, dtype: Any) -> tuple[Tensor, Any]:
    """The tensor for an `arange`, and the type that its elements are computed in."""
    is_whole = not any(isinstance(bound, float) for bound in (start, end, step))
    dtype = dtype or (torch.int64 if is_whole else torch.get_default_dtype())
    require(dtype in NUMBERS and all(math.isfinite(bound) for bound in (start, end, step)))
    wide = torch.int64 if dtype not in FLOATS else computing_type(dtype) if is_cuda() else torch.float64
    require(dtype in FLOATS or (all(fits(bound, wide) for bound in (start, end, step)) and int(step)))
    require(end >= start if step > 0 else end <= start and step)
    if dtype is torch.int64:  # Only for this type does PyTorch cut the fractions off before it counts.
        count = -((int(start) - int(end)) // int(step))
    else:
        count = math.ceil((float(end) - float(start)) / float(step))
    require(count < 2**62)
    return empty((count,), dtype), wide


def _ramp(index: Tile, start: Tile, step: Tile) -> Tile:
    return start + index.to(start.dtype) * step


@implements("arange.start_step")
def arange(start: Any, end: Any, step: Any, dtype: Any, *options: Any) -> Tensor:
    out, wide = empty_range(start, end, step, dtype)
    map_elements(_ramp, [out], coordinate(0, 1), As(start, wide), As(step, wide))
    return out


implements("arange")(lambda end, *options: arange(0, end, 1, *options))
implements("arange.start")(lambda start, end, *options: arange(start, end, 1, *options))


def _spaced(index: Tile, start: Tile, end: Tile, step: Tile, count: Tile, base: Tile | None) -> Tile:
    """Each half is measured from its own end, so that both ends are exact."""
    is_near = index < tl.maximum(count // 2, 1)
    origin, steps = tl.where(is_near, start, end), tl.where(is_near, index, index - (count - 1)).to(step.dtype)
    place = tl.fma(steps, step, origin) if step.dtype is tl.float32 else origin + steps * step
    return place if base is None else libdevice.pow(base, place)


@implements("logspace")
def logspace(start: Any, end: Any, count: int, base: float | None, dtype: Any, *options: Any) -> Tensor:
    out = empty((count,), default_type(dtype))
    require(out.dtype in NUMBERS and fits(start, out.dtype) and fits(end, out.dtype))
    if out.dtype not in FLOATS and count > 1:
        start, end = int(start), int(end)
    # PyTorch's CUDA kernel finds whole numbers in `float32`, whose rounding decides some of them.
    wide = torch.float32 if is_cuda() and out.dtype not in FLOATS and base is None else torch.float64
    numbers = (As(number, wide) for number in (start, end, (end - start) / max(count - 1, 1)))
    map_elements(_spaced, [out], coordinate(0, 1), *numbers, count, None if base is None else As(base, torch.float64))
    return out


implements("linspace")(lambda start, end, count, *options: logspace(start, end, count, None, *options))
