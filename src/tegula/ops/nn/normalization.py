"""Layer, group and batch normalization, which differ only in the axes that they span."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

import tegula.language as tl
from tegula.ops.dtypes import FLOATS, computing_type
from tegula.ops.elements import copy, map_elements
from tegula.ops.geometry import is_dense
from tegula.ops.library.formats import empty_in_format_of, is_channels_last
from tegula.ops.library.movement import converted, reshaped
from tegula.ops.operands import As
from tegula.ops.planning import Tensor, Tile, empty, empty_like, is_cuda, require
from tegula.ops.reducing import Fold, reduce_elements, reduced_shape
from tegula.ops.registry import implements
from tegula.ops.rows import RowFunction

Gradients = tuple[Any, ...]


def scaled(x: Tile, weight: Tile | None) -> Tile:
    return x if weight is None else x * weight


def inverse_root(x: Tile) -> Tile:
    return tl.div_rn(1.0, tl.sqrt_rn(x))


def _affine(x: Tile, weight: Tile | None, bias: Tile | None, mean: Tile, scale: Tile) -> Tile:
    y = scaled((x - mean) * scale, weight)
    return y if bias is None else y + bias


def _squared_deviation(x: Tile, weight: Tile, bias: Tile, count: Tile, epsilon: Tile, total: Tile) -> Tile:
    deviation = x - tl.div_rn(total, count)
    return deviation * deviation


def _standardised(x: Tile, weight: Tile, bias: Tile, count: Tile, epsilon: Tile, total: Tile, squares: Tile) -> Any:
    mean, variance = tl.div_rn(total, count), tl.div_rn(squares, count)
    scale = inverse_root(variance + epsilon)
    return _affine(x, weight, bias, mean, scale), mean, scale, variance


def _input_gradient(
    g: Tile, x: Tile, weight: Tile, mean: Tile, scale: Tile, count: Tile, plain: Tile, along: Tile
) -> Tile:
    return scale * (scaled(g, weight) - plain / count - (x - mean) * scale * (along / count))


_MOMENTS = ("sum", lambda x, *_: x), ("sum", _squared_deviation)
_FORWARD = RowFunction(*_MOMENTS, final=lambda *values: _standardised(*values)[:3])
_FORWARD_WITH_VARIANCE = RowFunction(*_MOMENTS, final=_standardised)
_BACKWARD = RowFunction(
    ("sum", lambda g, x, weight, *_: scaled(g, weight)),
    ("sum", lambda g, x, weight, mean, scale, *_: scaled(g, weight) * (x - mean) * scale),
    final=_input_gradient,
)
_PARAMETERS = Fold(lambda a, b, c, d: (a + c, b + d), lambda g, x, mean, scale: (g * (x - mean) * scale, g))
_WEIGHTED = Fold(_PARAMETERS.combine, lambda along, plain, weight: (scaled(along, weight), scaled(plain, weight)))


def parameter_type(x: Tensor, *parameters: Tensor | None) -> Any:
    """16-bit inputs may have `float32` parameters."""
    types = {each.dtype for each in parameters if each is not None} or {x.dtype}
    require(x.dtype in FLOATS and len(types) == 1 and types <= {x.dtype, computing_type(x.dtype)})
    return types.pop()


def _normalise(
    out: Tensor,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    axes: Sequence[int],
    epsilon: float,
    types: Sequence[Any],
) -> list[Tensor]:
    """Give the mean, the reciprocal of the deviation and the variance, or as many as there are `types`."""
    count, wide = math.prod(x.shape[axis] for axis in axes), computing_type(x.dtype)
    require(count)
    statistics = [empty(reduced_shape(x.shape, axes, True), dtype) for dtype in types]
    function = _FORWARD_WITH_VARIANCE if len(types) == 3 else _FORWARD
    function([out, *statistics], [x, weight, bias, As(count, wide), As(epsilon, wide)], axes)
    return statistics


def _two_sums(fold: Fold, inputs: Sequence[Any], axes: Sequence[int], dtype: Any) -> list[Tensor]:
    """The second of `inputs` has the whole shape."""
    outputs = [empty(reduced_shape(inputs[1].shape, axes, True), dtype) for _ in range(2)]
    reduce_elements(fold, [(computing_type(dtype), 0)] * 2, outputs, inputs, inputs[1].shape, axes)
    return outputs


def _parameter_gradients(
    fold: Fold, inputs: Sequence[Any], axes: Sequence[int], shape: Any, dtype: Any, wanted: Sequence[bool]
) -> list[Any]:
    if not any(wanted):
        return [None, None]
    sums = _two_sums(fold, inputs, axes, dtype)
    return [out.view(shape) if is_wanted else None for out, is_wanted in zip(sums, wanted)]


def trailing_axes(x: Tensor, shape: Sequence[int], *parameters: Tensor | None) -> range:
    require(0 < len(shape) <= x.ndim and list(x.shape[-len(shape) :]) == list(shape))
    require(all(each is None or list(each.shape) == list(shape) for each in parameters))
    return range(x.ndim - len(shape), x.ndim)


@implements("native_layer_norm")
def layer_norm(
    x: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> tuple[Tensor, ...]:
    dtype, out = parameter_type(x, weight, bias), empty(x.shape, x.dtype)
    require(dtype is x.dtype or not is_cuda())
    types = [computing_type(dtype) if is_cuda() else dtype] * 2
    return out, *_normalise(out, x, weight, bias, trailing_axes(x, shape, weight, bias), epsilon, types)


@implements("native_layer_norm_backward")
def layer_norm_backward(
    g: Tensor,
    x: Tensor,
    shape: list[int],
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: list[bool],
) -> Gradients:
    axes, out = trailing_axes(x, shape, weight, bias), empty(x.shape, x.dtype) if wanted[0] else None
    mean, scale = (reshaped(each, *reduced_shape(x.shape, axes, True)) for each in (mean, scale))
    if out is not None:
        _BACKWARD([out], [g, x, weight, mean, scale, As(math.prod(shape), computing_type(x.dtype))], axes)
    dtype = parameter_type(x, weight, bias)
    return out, *_parameter_gradients(_PARAMETERS, [g, x, mean, scale], range(axes.start), shape, dtype, wanted[1:])


def _in_groups(x: Tensor | None, *leading: int) -> Any:
    """`[samples, groups, channels of a group, positions]`, or a parameter that broadcasts to that."""
    return None if x is None else reshaped(x, *leading)


@implements("native_group_norm")
def group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    samples: int,
    channels: int,
    area: int,
    groups: int,
    epsilon: float,
) -> tuple[Tensor, ...]:
    require(groups > 0 and channels % groups == 0)
    require(x.is_contiguous() or (is_channels_last(x) and is_dense(x) and not is_cuda()))
    require(all(each is None or each.numel() == channels for each in (weight, bias)))
    shape, out = (samples, groups, channels // groups, area), empty_like(x)
    weight, bias = (_in_groups(each, *shape[1:3], 1) for each in (weight, bias))
    types = [parameter_type(x, weight, bias)] * 2
    statistics = _normalise(out.view(shape), _in_groups(x, *shape), weight, bias, (2, 3), epsilon, types)
    return out, *(each.view(samples, groups) for each in statistics)


@implements("native_group_norm_backward")
def group_norm_backward(
    g: Tensor,
    x: Tensor,
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    samples: int,
    channels: int,
    area: int,
    groups: int,
    wanted: list[bool],
) -> Gradients:
    shape = samples, groups, channels // groups, area
    out = empty_in_format_of([x], x.shape, x.dtype) if wanted[0] else None
    dtype, wide = parameter_type(x, weight), computing_type(x.dtype)
    g, x = _in_groups(g, *shape), _in_groups(x, *shape)
    mean, scale = (_in_groups(each, samples, groups, 1, 1) for each in (mean, scale))
    of_planes = _two_sums(_PARAMETERS, [g, x, mean, scale], [3], wide)  # All the other sums follow from these.
    if out is not None:
        weight, count = _in_groups(weight, *shape[1:3], 1), As(math.prod(shape[2:]), wide)
        along, plain = _two_sums(_WEIGHTED, [*of_planes, weight], [2], wide)
        map_elements(_input_gradient, [_in_groups(out, *shape)], g, x, weight, mean, scale, count, plain, along)
    return out, *_parameter_gradients(_WEIGHTED, [*of_planes, None], [0], (channels,), dtype, wanted[1:])


def _by_channel(x: Tensor, *parameters: Tensor | None) -> list[Any]:
    require(x.ndim >= 2 and x.numel() and all(each is None or each.shape == x.shape[1:2] for each in parameters))
    return [None if each is None else each[(slice(None), *[None] * (x.ndim - 2))] for each in parameters]


def _batch_result(x: Tensor) -> Tensor:
    return empty_like(x) if is_cuda() else empty_in_format_of([x], x.shape, x.dtype)


def _moved(old: Tile, new: Tile, momentum: Tile, factor: Tile) -> Tile:
    return old * (1 - momentum) + momentum * (new * factor)


def _scale_of(variance: Tile, epsilon: Tile) -> Tile:
    return inverse_root(variance + epsilon)


def _frozen(x: Tile, weight: Tile, bias: Tile, mean: Tile, variance: Tile, epsilon: Tile) -> Tile:
    return _affine(x, weight, bias, mean, _scale_of(variance, epsilon))


def _frozen_scale(variance: Tensor, epsilon: float) -> Tensor:
    wide = computing_type(variance.dtype)
    scale = empty(variance.shape, wide)
    map_elements(_scale_of, [scale], variance, As(epsilon, wide))
    return scale


@implements("native_batch_norm _native_batch_norm_legit")
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    epsilon: float,
) -> tuple[Tensor, ...]:
    dtype, wide, out = parameter_type(x, weight, bias, mean, variance), computing_type(x.dtype), _batch_result(x)
    dtype, parameters = wide if is_cuda() else dtype, _by_channel(x, weight, bias, mean, variance)
    require((mean is None) == (variance is None))
    if not training:
        require(mean is not None)
        assert mean is not None and variance is not None
        map_elements(_frozen, [out], x, *parameters, As(epsilon, wide))
        if is_cuda():
            return out, copy(empty(mean.shape, dtype), mean), _frozen_scale(variance, epsilon)
        return out, empty((0,), dtype), empty((0,), dtype)
    axes, count = [0, *range(2, x.ndim)], x.numel() // x.shape[1]
    weight, bias = parameters[:2]
    centre, scale, spread = (each.view(-1) for each in _normalise(out, x, weight, bias, axes, epsilon, [wide] * 3))
    for running, new, factor in (mean, centre, 1), (variance, spread, count / (count - 1) if count > 1 else math.nan):
        if running is not None:
            map_elements(_moved, [running], running, new, As(momentum, wide), As(factor, wide))
    return out, converted(centre, dtype), converted(scale, dtype)


def _frozen_gradient(g: Tile, weight: Tile | None, scale: Tile) -> Tile:
    return scaled(g, weight) * scale


def _batch_gradient(
    g: Tile, x: Tile, weight: Tile | None, mean: Tile, scale: Tile, count: Tile, along: Tile, plain: Tile
) -> Tile:
    """A channel has one weight, so the sums that the input's gradient needs are the parameters' gradients."""
    return scaled(_input_gradient(g, x, None, mean, scale, count, plain, along), weight)


@implements("native_batch_norm_backward")
def batch_norm_backward(
    g: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor | None,
    variance: Tensor | None,
    mean: Tensor | None,
    scale: Tensor | None,
    training: bool,
    epsilon: float,
    wanted: list[bool],
) -> Gradients:
    if not training:
        require(variance is not None)
        assert variance is not None
        mean, scale = running_mean, _frozen_scale(variance, epsilon)
    require(mean is not None and scale is not None)
    axes, out, dtype = [0, *range(2, x.ndim)], _batch_result(x) if wanted[0] else None, parameter_type(x, weight)
    weight, mean, scale = _by_channel(x, weight, mean, scale)
    wide, needs_sums = computing_type(x.dtype), any(wanted[1:]) or (training and wanted[0])
    sums = _parameter_gradients(_PARAMETERS, [g, x, mean, scale], axes, x.shape[1:2], wide, [needs_sums] * 2)
    if out is not None and training:
        count = As(x.numel() // x.shape[1], wide)
        map_elements(_batch_gradient, [out], g, x, weight, mean, scale, count, *_by_channel(x, *sums))
    elif out is not None:
        map_elements(_frozen_gradient, [out], g, weight, scale)
    return out, *(converted(each, dtype) if is_wanted else None for each, is_wanted in zip(sums, wanted[1:]))


implements("_native_batch_norm_legit.no_stats")(
    lambda x, weight, bias, *rest: batch_norm(x, weight, bias, None, None, *rest)
)


@implements("_native_batch_norm_legit_no_training")
def frozen_batch_norm(*given: Any) -> tuple[Tensor, ...]:
    x, weight, bias, mean, variance, momentum, epsilon = given
    return batch_norm(x, weight, bias, mean, variance, False, momentum, epsilon)


@implements("cudnn_batch_norm")
def cudnn_batch_norm(*given: Any) -> tuple[Tensor, ...]:
    """The statistics are empty unless it trains. The last result is cuDNN's scratch memory."""
    (out, *statistics), training = batch_norm(*given), given[5]
    return out, *(each if training else empty((0,), each.dtype) for each in statistics), empty((0,), torch.uint8)


@implements("cudnn_batch_norm_backward")
def cudnn_batch_norm_backward(x: Tensor, g: Tensor, *given: Any) -> Gradients:
    weight, running_mean, variance, mean, scale, epsilon, _ = given
    return batch_norm_backward(g, x, weight, running_mean, variance, mean, scale, True, epsilon, [True] * 3)
