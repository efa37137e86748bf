"""Padding with a constant, a reflection or the edge."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

import tegula.language as tl
from tegula.ops.dtypes import FLOATS, computing_type
from tegula.ops.elements import copy, map_elements
from tegula.ops.library.formats import empty_image, empty_in_format_of
from tegula.ops.library.movement import converted, fill_, full
from tegula.ops.operands import LIVE, Pointers, coordinate, step_along
from tegula.ops.planning import Tensor, Tile, allows_any_order, require
from tegula.ops.registry import implements


def _padded_shape(x: Tensor, padding: Sequence[int]) -> list[int]:
    require(len(padding) % 2 == 0 and len(padding) <= 2 * x.ndim)
    growth = [0] * (x.ndim - len(padding) // 2) + [a + b for a, b in zip(padding[::2], padding[1::2])][::-1]
    return [size + more for size, more in zip(x.shape, growth)]


@implements("constant_pad_nd")
def constant_pad(x: Tensor, padding: list[int], value: Any) -> Tensor:
    part = out = fill_(empty_in_format_of([x], _padded_shape(x, padding), x.dtype), value)
    for axis, before, after in zip(range(-1, -x.ndim - 1, -1), padding[::2], padding[1::2]):
        x = x.narrow(axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
        part = part.narrow(axis, max(before, 0), x.shape[axis])
    copy(part, x)
    return out


def _bordered(mode: str, start: Tile, *axes: Tile) -> Tile:
    """For each axis: the place in the padded tensor, the padding before, and the input's size and stride."""
    for place, before, size, step in zip(*(axes[part::4] for part in range(4))):
        place -= before
        if mode == "replication":
            start += step * tl.minimum(tl.maximum(place, 0), size - 1)
        else:
            start += step * (size - 1 - tl.abs(size - 1 - tl.abs(place)))
    return start


def _read_border(mode: str, live: Tile, *place: Tile) -> Tile:
    return tl.load(_bordered(mode, *place), live)


def _add_to_border(gradient: Tile, mode: str, live: Tile, *place: Tile) -> None:
    tl.atomic_add(_bordered(mode, *place), gradient, live, sem="relaxed")


def _border_operands(mode: str, count: int, x: Tensor, padding: list[int]) -> list[Any]:
    require(len(padding) == 2 * count and x.ndim - count in (1, 2) and all(x.shape[-count - 1 :]))
    require(x.dtype is not torch.bool and min(_padded_shape(x, padding)[-count:]) > 0)
    operands: list[Any] = [mode, LIVE, Pointers(x, x.stride()[:-count] + (0,) * count)]
    for axis, before, after in zip(range(-1, -count - 1, -1), padding[::2], padding[1::2]):
        require(mode == "replication" or max(before, after) < x.shape[axis])
        operands += coordinate(axis, x.ndim), before, x.shape[axis], step_along(x, axis)
    return operands


def _pad(mode: str, count: int, x: Tensor, padding: list[int]) -> Tensor:
    operands = _border_operands(mode, count, x, padding)
    out = empty_image(x, _padded_shape(x, padding))
    map_elements(_read_border, [out], *operands)
    return out


def _pad_backward(mode: str, count: int, gradient: Tensor, x: Tensor, padding: list[int]) -> Tensor:
    require(list(gradient.shape) == _padded_shape(x, padding) and x.dtype in FLOATS and allows_any_order())
    out = full(x.shape, 0, computing_type(x.dtype))
    map_elements(_add_to_border, [], gradient, *_border_operands(mode, count, out, padding), shape=gradient.shape)
    return converted(out, x.dtype)


for _mode in "reflection", "replication":
    for _count in 1, 2, 3:
        implements(f"{_mode}_pad{_count}d")(partial(_pad, _mode, _count))
        implements(f"{_mode}_pad{_count}d_backward", settings=allows_any_order)(partial(_pad_backward, _mode, _count))
