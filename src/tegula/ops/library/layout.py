"""Operators that only move elements about: joining, repeating, flipping and the like."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch

import tegula.language as tl
from tegula.ops.elements import copy, map_elements
from tegula.ops.library import formulas
from tegula.ops.library.formats import empty_image, empty_in_format_of
from tegula.ops.library.movement import clone, contiguous, full
from tegula.ops.operands import LIVE, Index, Pointers, coordinate
from tegula.ops.planning import (
    Tensor,
    Tile,
    axis_of,
    empty,
    empty_like,
    empty_with_gaps,
    on_gpu,
    require,
)
from tegula.ops.reducing import Fold, axes_of, reduce_elements
from tegula.ops.registry import implements


def _either(place: Tile, edge: Tile, first: Tile, second: Tile, step: Tile, live: Tile) -> Tile:
    is_first = place < edge
    return tl.where(is_first, tl.load(first, live & is_first), tl.load(second - edge * step, live & ~is_first))


@implements("cat")
def cat(tensors: list[Tensor], dim: int) -> Tensor:
    require(tensors and all(x.ndim for x in tensors))
    dtype = reduce(torch.promote_types, (x.dtype for x in tensors))
    parts = [x for x in tensors if x.shape != (0,)]
    if not parts:
        return empty((0,), dtype)
    axis = axis_of(dim, parts[0].ndim)
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    require(all((x.ndim, x.shape[:axis], x.shape[axis + 1 :]) == (parts[0].ndim, before, after) for x in parts))
    sizes = [x.shape[axis] for x in parts]
    out = empty_in_format_of(parts, (*before, sum(sizes), *after), dtype)
    is_small = out.numel() < 1 << (20 if on_gpu() else 12)
    if is_small and len(parts) == 2 and all(x.dtype is dtype and x.numel() for x in parts):
        # A small pair, such as a cache and one more token, costs mostly its launches.
        sources = (Pointers(x, x.stride()) for x in parts)
        map_elements(_either, [out], coordinate(axis, out.ndim), sizes[0], *sources, parts[1].stride(axis), LIVE)
        return out
    for target, x in zip(out.split(sizes, axis), parts):
        copy(target, x)
    return out


@implements("stack")
def stack(tensors: list[Tensor], dim: int) -> Tensor:
    require(tensors and len({x.shape for x in tensors}) == 1)
    axis, shape = axis_of(dim, tensors[0].ndim + 1), tensors[0].shape
    if axis < len(shape) and tensors[0].numel():
        return cat(tensors, axis).unflatten(axis, (len(tensors), shape[axis]))
    return cat([x.unsqueeze(axis) for x in tensors], axis)


@implements("repeat")
def repeat(x: Tensor, counts: list[int]) -> Tensor:
    require(len(counts) >= x.ndim and min(counts, default=0) >= 0)
    sizes = [1] * (len(counts) - x.ndim) + list(x.shape)
    out = empty([count * size for count, size in zip(counts, sizes)], x.dtype)
    strides = [step for own in x.expand(sizes).stride() for step in (0, own)]
    shape = [size for pair in zip(counts, sizes) for size in pair]
    if out.numel():
        copy(out.view(shape), x.as_strided(shape, strides))
    return out


def fetch(pointers: Tile, shift: Tile, live: Tile) -> Tile:
    return tl.load(pointers + shift, live)


@implements("flip")
def flip(x: Tensor, dims: list[int]) -> Tensor:
    axes, out = axes_of(dims, x.ndim) if dims else [], empty_like(x)
    strides = [-step if axis in axes else step for axis, step in enumerate(x.stride())]
    map_elements(fetch, [out], Pointers(x, strides), sum((x.shape[axis] - 1) * x.stride(axis) for axis in axes), LIVE)
    return out


@implements("roll")
def roll(x: Tensor, shifts: list[int], dims: list[int]) -> Tensor:
    require(len(shifts) == max(len(dims), 1) and (x.ndim or not dims))
    result = x if dims else contiguous(x).view(-1)
    for shift, dim in zip(shifts, dims or [0]):
        size = result.shape[axis_of(dim, result.ndim)]
        kept = size - shift % max(size, 1)
        source, result = result, empty(result.shape, x.dtype)
        copy(result.narrow(dim, size - kept, kept), source.narrow(dim, 0, kept))
        copy(result.narrow(dim, 0, size - kept), source.narrow(dim, kept, size - kept))
    return result.view(x.shape)


def _banded(x: Tile, diagonal: Tile, first: Tile, last: Tile) -> Tile:
    return tl.where((diagonal >= first) & (diagonal <= last), x, tl.zeros_like(x))


def _triangle(is_upper: bool, x: Tensor, edge: int) -> Tensor:
    require(x.ndim >= 2)
    out, bounds = empty(x.shape, x.dtype), (edge, x.shape[-1]) if is_upper else (-x.shape[-2], edge)
    map_elements(_banded, [out], x, Index([0] * (x.ndim - 2) + [-1, 1]), *bounds)
    return out


implements("triu")(partial(_triangle, True))
implements("tril")(partial(_triangle, False))

View = Callable[..., Tensor]


def _slice(x: Tensor, *arguments: Any) -> Tensor:
    return torch.ops.aten.slice.Tensor(x, *arguments)


def _overwrite(out: Tensor, part: Tensor, source: Tensor) -> Tensor:
    require(part.shape == source.shape)
    copy(part, source)
    return out


def _scatter_into(view: View, x: Tensor, source: Tensor, *place: Any) -> Tensor:
    out = copy(empty_with_gaps(x), x)
    return _overwrite(out, view(out, *place), source)


def _view_backward(view: View, gradient: Tensor, shape: list[int], *place: Any) -> Tensor:
    out = full(shape, 0, gradient.dtype)
    return _overwrite(out, view(out, *place), gradient)


for _name, _view in {"slice": _slice, "select": Tensor.select, "diagonal": Tensor.diagonal}.items():
    implements(f"{_name}_scatter")(partial(_scatter_into, _view))
    implements(f"{_name}_backward")(partial(_view_backward, _view))
implements("alias_copy lift_fresh_copy")(lambda x: clone(x, torch.contiguous_format))
implements("t_copy")(lambda x: clone(x.t(), torch.contiguous_format))


@implements("_functional_sym_constrain_range_for_size")
def constrain_size(size: int, low: int | None, high: int | None, token: Tensor) -> Tensor:
    require(size >= (low or 0) and (high is None or max(size, 3) <= high))
    return clone(token)


@implements("diag_embed")
def diag_embed(x: Tensor, offset: int, first: int, second: int) -> Tensor:
    axes, shape = [axis_of(dim, x.ndim + 1) for dim in (first, second)], list(x.shape[:-1])
    for axis in sorted(axes):
        shape.insert(axis, x.shape[-1] + abs(offset))
    return _view_backward(Tensor.diagonal, x, shape, offset, *axes)


def _covering(
    pointers: Tile, place: Tile, lap: Tile, step: Tile, size: Tile, count: Tile, down: Tile, along: Tile, live: Tile
) -> Tile:
    window = place // step - lap
    inner = place - window * step
    return tl.load(pointers + window * down + inner * along, live & (window >= 0) & (window < count) & (inner < size))


_WINDOWS = Fold(formulas.add, _covering)


@implements("unfold_backward")
def unfold_backward(gradient: Tensor, shape: list[int], dim: int, size: int, step: int) -> Tensor:
    """Each element sums over the windows that cover it."""
    out = empty(shape, gradient.dtype)
    require(step > 0 and gradient.shape == out.unfold(dim, size, step).shape)
    shape, gradient = shape or [1], gradient if shape else gradient[None]
    axis, rank = axis_of(dim, len(shape)), len(shape) + 1
    strides = [0 if other in (axis, rank - 1) else own for other, own in enumerate(gradient.stride())]
    places = Pointers(gradient, strides), coordinate(axis, rank), coordinate(-1, rank)
    numbers = step, size, gradient.shape[axis], gradient.stride(axis), gradient.stride(-1)
    reduce_elements(
        _WINDOWS, [(out.dtype, 0)], [out], [*places, *numbers, LIVE], [*shape, -(-size // step)], [rank - 1]
    )
    return out


@implements("pixel_unshuffle")
def pixel_unshuffle(x: Tensor, factor: int) -> Tensor:
    require(x.ndim >= 3 and factor > 0 and x.shape[-1] % factor == 0 == x.shape[-2] % factor)
    *batch, channels, height, width = x.shape
    out = empty_image(x, (*batch, channels * factor**2, height // factor, width // factor))
    copy(out.unflatten(-3, (channels, factor, factor)), _blocks(x, factor))
    return out


@implements("pixel_shuffle")
def pixel_shuffle(x: Tensor, factor: int) -> Tensor:
    require(x.ndim >= 3 and factor > 0 and x.shape[-3] % factor**2 == 0)
    *batch, channels, height, width = x.shape
    out = empty_image(x, (*batch, channels // factor**2, height * factor, width * factor))
    copy(_blocks(out, factor), x.unflatten(-3, (channels // factor**2, factor, factor)))
    return out


def _blocks(image: Tensor, factor: int) -> Tensor:
    """`[..., row in a block, column in a block, block row, block column]`."""
    height, width = (size // factor for size in image.shape[-2:])
    return image.unflatten(-1, (width, factor)).unflatten(-3, (height, factor)).movedim((-3, -1), (-4, -3))
