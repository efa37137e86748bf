"""Random numbers. Each call draws one Philox key from PyTorch's generator, so `torch.manual_seed` repeats them.

The streams are not PyTorch's own.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import tegula.language as tl
from tegula.language.extra import libdevice
from tegula.ops.broadcasting import pointwise
from tegula.ops.dtypes import FLOATS, NUMBERS, TILE_TYPES, computing_type, fits
from tegula.ops.elements import map_elements
from tegula.ops.geometry import packed_strides
from tegula.ops.library.factories import default_type, like
from tegula.ops.library.formats import empty_in_format_of
from tegula.ops.library.movement import clone, converted, full
from tegula.ops.library.reductions import total
from tegula.ops.library.scans import cumsum
from tegula.ops.library.sorting import search_sorted, sort, topk
from tegula.ops.operands import LIVE, As, Constant, Index, checking
from tegula.ops.planning import Tensor, Tile, broadcast_shape, deferred, device, empty, empty_like, is_cuda, require
from tegula.ops.registry import implements

_KEYS = range(2**62, 2**63 - 1)  # All have one form as a kernel's argument.


def _draw_key(where: Any, generator: Any) -> int:
    if where.type == "cpu":
        key = torch.empty((), dtype=torch.int64, device=where)
        return key.random_(_KEYS.start, _KEYS.stop, generator=generator).item()
    require(not torch.cuda.is_current_stream_capturing(), "no CUDA graph, each of whose replays would use one key")
    generator = generator or torch.cuda.default_generators[where.index]
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    return _KEYS.start + (generator.initial_seed() * 0x9E3779B97F4A7C15 + offset) % len(_KEYS)


def sample(function: Callable[..., Any], outputs: list[Tensor], generator: Any, *inputs: Any) -> Tensor:
    """`function` gets the key, the element's number and the type to compute in, and then the inputs."""
    require(generator is None or generator.device.type == device().type)
    key, out = deferred(partial(_draw_key, device(), generator)), outputs[0]
    wide = Constant(tl.float64 if out.dtype is torch.float64 else tl.float32)
    map_elements(function, outputs, key, Index(packed_strides(out.shape)), wide, *inputs)
    return out


def _fractions(key: Tile, index: Tile, dtype: Any) -> list[Tile]:
    """Two numbers that are uniform in [0, 1), with all the digits of `dtype`."""
    words = tl.randint4x(key, index)
    if dtype is tl.float32:
        return [(word >> 8).to(tl.int32).to(dtype) * 2.0**-24 for word in words[:2]]
    return [((high >> 11).to(dtype) * 2.0**32 + low.to(dtype)) * 2.0**-53 for high, low in (words[:2], words[2:])]


def _uniform(key: Tile, index: Tile, dtype: Any, low: Tile, high: Tile, stored: Any) -> Tile:
    value = (low + _fractions(key, index, dtype)[0] * (high - low)).to(stored)
    return tl.where(value == high.to(stored), low.to(stored), value)  # Rounding may reach the open end.


def _normal(key: Tile, index: Tile, dtype: Any, mean: Tile, deviation: Tile, live: Tile | None = None) -> Tile:
    if live is not None:
        tl.device_assert((deviation >= 0) | ~live, "a standard deviation is negative")
    first, second = _fractions(key, index, dtype)
    return mean + deviation * tl.sqrt(-2 * tl.log(1 - first)) * libdevice.cospi(2 * second)


def _exponential(key: Tile, index: Tile, dtype: Any, rate: Tile) -> Tile:
    return tl.maximum(-libdevice.log1p(-_fractions(key, index, dtype)[0]), 2.0**-24) / rate


def _bernoulli(key: Tile, index: Tile, dtype: Any, chance: Tile, live: Tile | None = None) -> Tile:
    if live is not None:
        tl.device_assert(((chance >= 0) & (chance <= 1)) | ~live, "a probability is not between 0 and 1")
    return _fractions(key, index, dtype)[0] < chance


_checked_normal, _checked_bernoulli = checking(partial(_normal)), checking(partial(_bernoulli))


def _numbers(x: Tensor, *numbers: float) -> list[As]:
    require(x.dtype in FLOATS)
    return [As(number, computing_type(x.dtype)) for number in numbers]


@implements("uniform_")
def uniform_(x: Tensor, low: float = 0.0, high: float = 1.0, generator: Any = None) -> Tensor:
    require(low <= high and all(math.isfinite(bound) and fits(bound, x.dtype) for bound in (low, high, high - low)))
    return sample(_uniform, [x], generator, *_numbers(x, low, high), Constant(TILE_TYPES[x.dtype]))


@implements("normal_")
def normal_(x: Tensor, mean: float = 0.0, deviation: float = 1.0, generator: Any = None) -> Tensor:
    require(deviation >= 0)
    return sample(_normal, [x], generator, *_numbers(x, mean, deviation))


@implements("normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor")
def normal(mean: Any, deviation: Any, generator: Any) -> Tensor:
    tensors = [x for x in (mean, deviation) if isinstance(x, Tensor)]
    out = empty(broadcast_shape(*(x.shape for x in tensors)), tensors[0].dtype)
    require(isinstance(deviation, Tensor) or deviation >= 0)
    return sample(_checked_normal, [out], generator, *_numbers(out, mean, deviation), LIVE)


@implements("exponential_")
def exponential_(x: Tensor, rate: float, generator: Any) -> Tensor:
    require(rate > 0)
    return sample(_exponential, [x], generator, *_numbers(x, rate))


@implements("bernoulli_.float bernoulli_.Tensor")
def bernoulli_(x: Tensor, chance: Any, generator: Any) -> Tensor:
    if isinstance(chance, Tensor):
        require(chance.dtype in FLOATS)
        return sample(_checked_bernoulli, [x], generator, chance, LIVE)
    require(0 <= chance <= 1)
    return sample(_bernoulli, [x], generator, As(chance, torch.float64 if x.dtype is torch.float64 else torch.float32))


def _fresh(fill: Callable[..., Tensor], shape: Any, dtype: Any, *options: Any, generator: Any = None) -> Tensor:
    return fill(empty(shape, default_type(dtype)), generator=generator)


def _fresh_from(fill: Callable[..., Tensor], shape: Any, generator: Any, *options: Any) -> Tensor:
    return _fresh(fill, shape, *options, generator=generator)


for _name, _fill in {"rand": uniform_, "randn": normal_}.items():
    implements(_name)(partial(_fresh, _fill))
    implements(f"{_name}.generator")(partial(_fresh_from, _fill))
    implements(f"{_name}_like")(partial(lambda fill, *arguments: fill(like(*arguments)), _fill))


def _dropout(key: Tile, index: Tile, dtype: Any, x: Tile, chance: Tile, scale: Tile) -> tuple[Tile, Tile]:
    kept = _fractions(key, index, dtype)[0] >= chance
    return x * kept * scale, kept


@implements("native_dropout")
def dropout(x: Tensor, chance: float, train: bool | None) -> tuple[Tensor, Tensor]:
    require(0 <= chance <= 1)
    if train is False:
        return clone(x), full(x.shape, True, torch.bool)
    out, kept = empty_like(x), empty_like(x, torch.bool)
    return sample(_dropout, [out, kept], None, x, *_numbers(x, chance, 1 / (1 - chance) if chance < 1 else 0)), kept


_kept_share = pointwise(lambda g, kept, scale: g * kept * scale, promoted=(0,), dtypes=FLOATS)


@implements("native_dropout_backward")
def dropout_backward(gradient: Tensor, kept: Tensor, scale: float) -> Tensor:
    out = empty_in_format_of([gradient], gradient.shape, gradient.dtype) if is_cuda() else None
    return _kept_share(gradient, kept, scale, out=out)


def _bits(key: Tile, index: Tile, dtype: Any) -> Tile:
    high, low, _, _ = tl.randint4x(key, index)
    return high.to(tl.int64) << 32 | low.to(tl.int64)


@implements("randperm.generator")
def randperm(count: int, generator: Any, dtype: Any, *options: Any) -> Tensor:
    """The order of 64-bit random keys."""
    dtype = dtype or torch.int64
    exact_up_to = 2 / torch.finfo(dtype).eps if dtype in FLOATS else torch.iinfo(dtype).max if dtype in NUMBERS else -1
    require(0 <= count <= exact_up_to + 1)
    return converted(sort(sample(_bits, [empty((count,), torch.int64)], generator), True, 0, False)[1], dtype)


implements("randperm")(lambda count, *options: randperm(count, None, *options))


@checking
def _race(key: Tile, index: Tile, dtype: Any, weight: Tile, whole: Tile, live: Tile) -> Tile:
    tl.device_assert(((weight >= 0) & (whole > 0) & (whole < math.inf)) | ~live, "the weights are no distribution")
    return weight / _exponential(key, index, dtype, 1.0)


def _below(key: Tile, index: Tile, dtype: Any, whole: Tile) -> Tile:
    return _fractions(key, index, dtype)[0] * whole


@implements("multinomial")
def multinomial(weights: Tensor, count: int, replacement: bool, generator: Any) -> Tensor:
    """Without replacement, the winners of a race of exponential clocks; with it, the inverse of the running sum."""
    require(weights.ndim in (1, 2) and weights.dtype in FLOATS and 0 < weights.shape[-1] <= 2**24)
    require(count > 0 and (replacement or count <= weights.shape[-1]))
    wide = computing_type(weights.dtype)
    whole = total(weights, dim=-1, keepdim=True, dtype=wide)
    speeds = sample(_race, [empty(weights.shape, wide)], generator, weights, whole, LIVE)  # This checks the weights.
    if not replacement or count == 1:
        return topk(speeds, count, -1, True, True)[1]
    running = cumsum(weights, -1, torch.float64)
    points = sample(_below, [empty((*weights.shape[:-1], count), torch.float64)], generator, running[..., -1:])
    return search_sorted(running, points, after_equals=True)
