"""TLE's functions on tiles, which need nothing of the hardware."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tegula import ir
from tegula.language import loops, memory, reductions
from tegula.language.arithmetic import truth, where, widen_bfloat16
from tegula.language.checks import known, static_axis, tile_shape
from tegula.language.compile_time import Tuple
from tegula.language.conversions import to_tensor
from tegula.language.creation import arange, zeros_like
from tegula.language.dtypes import dtype
from tegula.language.indexing import along_axis, take
from tegula.language.tensors import tensor
from tegula.language.tle.arguments import extents, scalar, tile
from tegula.language.tracing import builtin, current


def stage_in_shared_memory(ops: Sequence[ir.Op | None]) -> None:
    for op in ops:
        if isinstance(op, ir.Load) and "shared_memory" not in op.hints:
            op.hints += ("shared_memory",)


@builtin
def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: str = "",
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
    is_async: bool = False,
) -> tensor:
    """As `tl.load`. `is_async` asks for a background copy through shared memory; nobody has to wait for it."""
    ops = current().builder.block.ops
    first = len(ops)
    loaded = memory.load(
        pointer, mask, other, boundary_check, padding_option, cache_modifier, eviction_policy, volatile
    )
    stage_in_shared_memory(ops[first:] if is_async else ())
    return loaded


@builtin
def cumsum(input: Any, axis: int = 0, reverse: bool = False, dtype: dtype | None = None) -> Tuple:
    """For each element, the sum of those before it (after it, with `reverse`); and the sum of all."""
    x = widen_bfloat16(to_tensor(input))
    total = reductions.sum(x, axis if x.shape else None, dtype=dtype)
    if not x.shape:
        return Tuple([zeros_like(total), total])
    running = reductions.cumsum(x, axis, reverse, dtype)
    if running.dtype.is_int():
        return Tuple([running - x.to(running.dtype), total])
    axis = static_axis(axis, len(x.shape))  # Floats are shifted, since subtracting would lose small terms.
    previous = arange(0, x.shape[axis]) + (1 if reverse else -1)
    exists = along_axis((previous >= 0) & (previous < x.shape[axis]), axis, len(x.shape))
    return Tuple([where(exists, take(running, previous, axis), 0), total])


def window(x: tensor, starts: Sequence[Any], sizes: Sequence[int], steps: Sequence[int]) -> tensor:
    """The part of `x` that has `sizes` elements, `steps` apart, from `starts`."""
    for axis, (start, size, step) in enumerate(zip(starts, tile_shape(sizes), steps, strict=True)):
        if size != x.shape[axis] or step != 1:
            x = take(x, start + arange(0, size) * step, axis)
    return x


def with_window(x: tensor, part: tensor, starts: Sequence[Any], steps: Sequence[int]) -> tensor:
    """`x` with such a part replaced."""
    if part.dtype != x.dtype:
        raise ValueError(f"the tiles' element types differ: {x.dtype} and {part.dtype}")
    inside = truth(True)
    for axis, (start, size, step) in enumerate(zip(starts, part.shape, steps, strict=True)):
        if size != x.shape[axis] or step != 1:
            distance = arange(0, x.shape[axis]) - start
            inside &= along_axis(
                (distance >= 0) & (distance < size * step) & (distance % step == 0), axis, len(x.shape)
            )
            part = take(part, distance // step, axis)
    return where(inside, part, x)


def _corner(x: tensor, index: Any, sizes: tuple[int, ...]) -> list[Any]:
    """The first element of the tile that `index` names, by its place among the tiles or by its row-major number."""
    if len(sizes) != len(x.shape) or any(side % size for side, size in zip(x.shape, sizes)):
        raise ValueError(f"{list(x.shape)} cannot be cut into tiles of {list(sizes)}")
    grid = [side // size for side, size in zip(x.shape, sizes)]
    is_linear = not isinstance(index, tuple | list)
    places, limits = ([known(index)], [math.prod(grid)]) if is_linear else (list(map(known, index)), grid)
    if len(places) != len(limits):
        raise ValueError(f"the index needs one entry for each of {len(grid)} axes, not {len(places)}")
    if any(isinstance(place, int) and not 0 <= place < limit for place, limit in zip(places, limits)):
        raise ValueError(f"the index {index} lies outside the grid of {grid} tiles")
    places = [scalar(place, "each entry of the index") for place in places]
    if is_linear:
        places = [places[0] // math.prod(grid[axis + 1 :]) % count for axis, count in enumerate(grid)]
    return [place * size for place, size in zip(places, sizes)]


@builtin
def extract_tile(x: tensor, index: Any, tile_shape: Any) -> tensor:
    """One of the equal tiles that `x` is cut into. `index` counts tiles, not elements."""
    sizes = extents(tile_shape, "tile_shape")
    return window(x, _corner(tile(x, "the source"), index, sizes), sizes, [1] * len(sizes))


@builtin
def insert_tile(x: tensor, tile: tensor, index: Any) -> tensor:
    """`x` with one of its equal tiles replaced."""
    sizes = _shape_of(tile, "the inserted tile")
    _shape_of(x, "the source")
    return with_window(x, tile, _corner(x, index, sizes), [1] * len(sizes))


def _shape_of(value: Any, what: str) -> tuple[int, ...]:
    return tile(value, what).handle.shape


class range(loops.range):
    """`tl.range`. `reorder` is accepted; the compiler orders an unrolled body's loads by itself."""

    def __init__(self, *args: Any, reorder: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)


class pipeline(loops.range):
    """`tl.range`, under the name that says what `num_stages` is for."""


@builtin
def get_hyperparam(name: str) -> Any:
    """A compile option, such as "num_warps"."""
    if not isinstance(name, str):
        raise TypeError(f"an option's name is a string, not {name!r}")
    if name not in (options := vars(current().options)):
        raise ValueError(f"there is no option {name!r}; the options are {', '.join(options)}")
    return options[name]
