"""Picking elements out of a tile: subscripts, `gather` and `flip`."""

from __future__ import annotations

from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.language.arithmetic import where
from tegula.language.checks import as_sequence, describe, static_axis, static_int, tile_shape
from tegula.language.compile_time import unwrap
from tegula.language.conversions import convert, to_tensor
from tegula.language.creation import arange
from tegula.language.dtypes import int32
from tegula.language.shapes import broadcast_to, expand_dims, squeeze
from tegula.language.tensors import OPERATORS, emit, method, tensor


@method
def gather(src: tensor, index: tensor, axis: int) -> tensor:
    """`src` with the coordinate along `axis` taken from `index`, whose shape the result has."""
    src, index = to_tensor(src), to_tensor(index)
    if not index.dtype.is_int():
        raise CompilationError(f"gather needs integer indices, not {index}")
    source, picked = src.handle.shape, index.handle.shape
    axis = static_axis(axis, len(source))
    if source[:axis] != picked[:axis] or source[axis + 1 :] != picked[axis + 1 :] or len(source) != len(picked):
        raise CompilationError(f"gather along axis {axis} needs the other axes to agree, but got {src} and {index}")
    return emit(ir.Gather(src.handle, convert(index, int32).handle, axis), index, src.dtype)


def along_axis(line: tensor, axis: int, rank: int) -> tensor:
    """A one-dimensional tile as axis `axis` of `rank`; the others have length 1."""
    return expand_dims(line, [other for other in range(rank) if other != axis])


def take(x: tensor, places: tensor, axis: int) -> tensor:
    """The slabs of `x` at a row of `places` along `axis`."""
    shape = list(x.handle.shape)
    shape[axis] = places.numel
    return gather(x, broadcast_to(along_axis(places, axis, len(shape)), shape), axis)


@method
def flip(x: tensor, dim: int | None = None) -> tensor:
    """`x` reversed along `dim`, by default the last axis."""
    shape = to_tensor(x).handle.shape
    axis = static_axis(-1 if dim is None else dim, len(shape))
    return take(x, arange(0, shape[axis]) ^ shape[axis] - 1, axis)


def _slice(x: tensor, key: slice, axis: int) -> tensor:
    side = x.handle.shape[axis]
    bounds = (None if part is None else static_int(part, "a slice's bound") for part in (key.start, key.stop, key.step))
    picked = range(side)[slice(*bounds)]
    if picked == range(side):
        return x
    tile_shape([*x.shape[:axis], len(picked), *x.shape[axis + 1 :]])
    return take(x, picked.start + arange(0, len(picked)) * picked.step, axis)


def _pick(x: tensor, key: Any, axis: int) -> tensor:
    side = x.handle.shape[axis]
    if isinstance(key, tensor):
        if key.handle.shape or not key.dtype.is_int():
            raise CompilationError(f"a subscript must be one integer, not {describe(key)}", hint="use tl.gather")
        key = convert(key, int32)
        key = where(key < 0, key + side, key)
    elif not -side <= static_int(key, "a subscript") < side:
        raise CompilationError(f"index {key} is out of range for axis {axis} of {x}")
    else:
        key %= side
    return squeeze(take(x, broadcast_to(key, 1), axis), axis)


def _is_whole(key: Any) -> bool:
    return isinstance(key, slice) and key.start is key.stop is key.step is None


def _subscript(x: tensor, keys: Any) -> tensor:
    keys = [unwrap(key) for key in as_sequence(keys)]
    if not x.handle.shape:  # Triton lets `:` stand for an axis that a scalar lacks.
        keys = [key for key in keys if not _is_whole(key)]
    spare = len(x.handle.shape) - sum(key is not None and key is not ... for key in keys)
    axis = 0
    for key in keys:
        if key is None:
            x, axis = expand_dims(x, axis), axis + 1
        elif key is ...:
            axis, spare = axis + spare, 0
        elif axis >= len(x.handle.shape):
            if not _is_whole(key):
                raise CompilationError(
                    f"unsupported tensor index: {x} has no axis left for it",
                    hint="to read memory, use tl.load(pointer + i)",
                )
        elif isinstance(key, slice):
            x, axis = _slice(x, key, axis), axis + 1
        else:
            x = _pick(x, key, axis)
    return x


OPERATORS["[]"] = _subscript
