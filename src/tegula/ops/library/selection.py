"""Operators whose result's size depends on the data. They wait for a count, so they run anew at every call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

import tegula.language as tl
from tegula.ops.broadcasting import pointwise
from tegula.ops.dtypes import INDICES, INTEGERS
from tegula.ops.elements import copy, map_elements
from tegula.ops.library import indexing
from tegula.ops.library.factories import arange
from tegula.ops.library.movement import contiguous, converted, full
from tegula.ops.library.reductions import greatest, least, some
from tegula.ops.library.scans import cumsum
from tegula.ops.library.sorting import search_sorted, sort
from tegula.ops.operands import Pointers, coordinate
from tegula.ops.planning import Tensor, Tile, axis_of, broadcast_shape, empty, is_cuda, require
from tegula.ops.registry import implements

_differs = pointwise(lambda x, y: x != y, promotion="always_bool")
_difference = pointwise(lambda x, y: x - y)


def _ranks(mask: Tensor) -> tuple[Tensor, int]:
    """For each element, how many are set up to and including it in row-major order; and how many are in all."""
    ranks = cumsum(contiguous(mask).view(-1), 0, torch.int32 if mask.numel() < 2**31 else torch.int64)
    return ranks.view(mask.shape), ranks[-1].item() if mask.numel() else 0


def _compact(mask: Tile, rank: Tile, out: Tile, count: Tile, *values: Tile) -> None:
    for column, value in enumerate(values):
        tl.store(out + column * count.to(tl.int64) + (rank - 1), value, mask)


def _keep(mask: Tensor, dtype: Any, *values: Any) -> Tensor:
    """A row of `values` for each element that is set. As in PyTorch, the columns are contiguous."""
    ranks, count = _ranks(mask)
    out = empty((count, len(values)), dtype, (1, 0))
    if out.numel():
        map_elements(
            _compact, [], contiguous(mask), ranks, Pointers(out, [0] * mask.ndim), count, *values, shape=mask.shape
        )
    return out


@implements("nonzero", eager=True)
def nonzero(x: Tensor) -> Tensor:
    return _keep(converted(x, torch.bool), torch.int64, *(coordinate(axis, x.ndim) for axis in range(x.ndim)))


@implements("masked_select", eager=True)
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    require(mask.dtype is torch.bool)
    return _keep(mask.expand(broadcast_shape(x.shape, mask.shape)), x.dtype, x).view(-1)


def _spread(x: Tile, mask: Tile, rank: Tile, source: Tile) -> Tile:
    return tl.where(mask, tl.load(source + rank - 1, mask), x)


@implements("masked_scatter_", eager=True)
def masked_scatter_(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    require(mask.dtype is torch.bool and source.dtype is x.dtype)
    mask = contiguous(mask.expand(x.shape))
    ranks, count = _ranks(mask)
    require(count <= source.numel())
    map_elements(_spread, [x], x, mask, ranks, Pointers(contiguous(source), [0] * x.ndim))
    return x


@implements("masked_scatter", eager=True)
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    return masked_scatter_(copy(empty(broadcast_shape(x.shape, mask.shape), x.dtype), x), mask, source)


def _without_masks(x: Tensor, indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    plain: list[Tensor | None] = []
    for index in indices:
        if index is None or index.dtype is not torch.bool:
            plain.append(index)
        else:
            require(index.ndim and index.shape == x.shape[len(plain) : len(plain) + index.ndim])
            plain += nonzero(index).unbind(1)
    return plain


@implements("index.Tensor", eager=True, last=True)
def index_by_masks(x: Tensor, indices: list[Tensor | None]) -> Tensor:
    return indexing.index(x, _without_masks(x, indices))


@implements("index_put_ _index_put_impl_", eager=True, last=True)
def index_put_by_masks_(x: Tensor, indices: list[Tensor | None], values: Tensor, *options: bool) -> Tensor:
    return indexing.index_put_(x, _without_masks(x, indices), values, *options)


@implements("repeat_interleave.Tensor", eager=True)
def repeat_interleave(counts: Tensor, size: int | None) -> Tensor:
    require(counts.ndim == 1 and counts.dtype in INDICES)
    ends = cumsum(counts, 0)
    total = ends[-1].item() if len(counts) else 0
    require(size in (None, total) and (not len(counts) or least(counts).item() >= 0))
    return converted(search_sorted(ends, arange(0, total, 1, torch.int64), after_equals=True), counts.dtype)


@implements("bincount", eager=True)
def bincount(x: Tensor, weights: Tensor | None, least_bins: int) -> Tensor:
    require(x.ndim == 1 and x.dtype in INTEGERS and least_bins >= 0 and (weights is None or weights.shape == x.shape))
    if not len(x):
        return full((least_bins,), 0, torch.int64)
    require(least(x).item() >= 0)
    dtype = torch.int64 if weights is None else torch.float32 if weights.dtype is torch.float32 else torch.float64
    out, index = full((max(greatest(x).item() + 1, least_bins),), 0, dtype), converted(x, torch.int64)
    return indexing.write("add", out, 1 if weights is None else weights, x.shape, lambda _: [0], [(0, index)])


def _runs(x: Tensor, wants_inverse: bool, wants_counts: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Of equal neighbours along the first axis: the first of each run, each element's run, and the runs' lengths."""
    is_first, changes = full((len(x),), True, torch.bool), _differs(x[1:], x[:-1])
    copy(is_first[1:], some(changes, dim=list(range(1, x.ndim))) if x.ndim > 1 else changes)
    starts = nonzero(is_first).view(-1)
    ends = full(starts.shape, len(x), torch.int64)
    copy(ends[:-1], starts[1:])
    inverse = _difference(cumsum(is_first, 0), 1) if wants_inverse else empty((0,), torch.int64)
    counts = _difference(ends, starts) if wants_counts else empty((0,), torch.int64)
    return indexing.index_select(x, 0, starts), inverse, counts


@implements("unique_consecutive", eager=True)
def unique_consecutive(x: Tensor, wants_inverse: bool, wants_counts: bool, dim: int | None) -> tuple[Tensor, ...]:
    if dim is None or x.ndim <= 1:
        axis_of(dim or 0, x.ndim)
        values, inverse, counts = _runs(contiguous(x).view(-1), wants_inverse, wants_counts)
        return values, inverse.view(x.shape) if wants_inverse else inverse, counts
    require(x.numel())
    values, inverse, counts = _runs(x.movedim(dim, 0), wants_inverse or not is_cuda(), wants_counts or not is_cuda())
    values = values.movedim(0, dim)
    return contiguous(values) if is_cuda() else values, inverse, counts


@implements("_unique2", eager=True)
def unique(x: Tensor, in_order: bool, wants_inverse: bool, wants_counts: bool) -> tuple[Tensor, ...]:
    ordered, positions = sort(contiguous(x).view(-1), True, 0, False)
    values, runs, counts = _runs(ordered, wants_inverse, wants_counts)
    if wants_inverse:
        runs = indexing.scatter_(empty(runs.shape, torch.int64), 0, positions, runs).view(x.shape)
    return values, runs, counts
