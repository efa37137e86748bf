"""Convolutions of any rank, as matrix products with the unfolded image.

A transposed convolution is the gradient of a plain one by its image, so three routines serve both kinds.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

import tegula
import tegula.language as tl
from tegula.ops.dtypes import FLOATS, computing_type
from tegula.ops.elements import copy, map_elements
from tegula.ops.library import formulas
from tegula.ops.library.formats import in_format, is_channels_last
from tegula.ops.library.layout import flip
from tegula.ops.library.movement import contiguous, converted, reshaped
from tegula.ops.library.reductions import total
from tegula.ops.nn.matmul import multiply, precision_setting
from tegula.ops.nn.phases import Phases
from tegula.ops.nn.planes import convolve_planes, suits_planes
from tegula.ops.nn.windows import Window, add_windows, covered
from tegula.ops.planning import Tensor, Tile, device, empty, is_cuda, machine, on_gpu, require
from tegula.ops.registry import implements

MOST_UNFOLDED = {"cpu": 1 << 22, "cuda": 1 << 26}  # Elements at a time; a larger batch goes in parts.
SMALL_PLANE = 256  # Positions. Up to here a CPU spends more on a pass over the weights than on one over an image.


def _under_tap(*place: Tile) -> Tile:
    return tl.load(*covered(*place)[:2])


class _Convolution:
    """Takes `[samples, channels, *image]` to `[samples, filters, *positions]`."""

    def __init__(self, weight: Tensor, window: Window, groups: int, shape: Sequence[int]) -> None:
        require(groups > 0 and len(weight) % groups == 0 and shape[1] == weight.shape[1] * groups and all(shape[1:]))
        self.weight, self.window, self.groups, self.shape = weight, window, groups, shape
        self.positions = window.positions(shape[2:])
        self.matrices = reshaped(weight, groups, len(weight) // groups, -1)
        self.is_plain = {*window.size, *window.stride} == {1} and not any(window.padding)
        each = shape[1] * math.prod(window.size) * math.prod(self.positions)
        self.part = max(1, min(shape[0], MOST_UNFOLDED[machine().kind] // each))

    def _grouped(self, x: Tensor) -> Tensor:
        area = math.prod(self.positions)
        return reshaped(x, len(x), self.groups, x.shape[1:].numel() // self.groups // area, area)

    def _parts(self, dtype: Any) -> Iterator[tuple[slice, Tensor]]:
        """Some samples, and room for `[samples, channels, *taps, *positions]`."""
        room = empty((self.part, self.shape[1], *self.window.size, *self.positions), dtype)
        for first in range(0, self.shape[0], self.part):
            yield slice(first, first + self.part), room[: self.shape[0] - first]

    def _phases(self, image: Tensor, *others: Tensor) -> Phases | None:
        phases = Phases(self.window, self.positions)
        return phases if not (self.is_plain or on_gpu()) and phases.suit(image, *others) else None

    def _unfolded(self, image: Tensor) -> Iterator[tuple[slice, Tensor]]:
        for part, room in self._parts(image.dtype):
            if phases := self._phases(image[part], room):
                phases.unfold(room, image[part])
            elif not self.is_plain:
                map_elements(_under_tap, [room], *self.window.over(image[part], taps_first=True))
            yield part, self._grouped(image[part] if self.is_plain else room)

    def apply(self, image: Tensor, bias: Tensor | None) -> Tensor:
        out = empty((self.shape[0], len(self.weight), *self.positions), image.dtype)
        bias = None if bias is None else contiguous(bias)
        if phases := self._phases(image, out, self.weight):
            phases.convolve(out, image, contiguous(self.matrices).view(self.weight.shape), bias, self.groups)
            return out
        if self.groups == self.shape[1] > 1 and suits_planes(self.window, out, image):
            convolve_planes(out, image, self.window, contiguous(self.weight), bias)
            return out
        for part, columns in self._unfolded(image):
            addend = None if bias is None else reshaped(bias, self.groups, -1, 1)
            multiply(self._grouped(out[part]), self.matrices, columns, addend)
        return out

    def _mirrored(self, gradient: Tensor) -> _Convolution | None:
        """Without a stride, the image's gradient is a convolution too, with the window turned round."""
        size, stride, padding, dilation = self.window
        margins = [d * (k - 1) - p for k, p, d in zip(size, padding, dilation)]
        # Where the filters outnumber the positions, a CPU takes longer to turn the weights than to add up the windows.
        is_costly = len(gradient) * math.prod(self.positions) < 4 * self.matrices.shape[1] and not on_gpu()
        if (
            self.is_plain
            or max(stride) > 1
            or is_costly
            or min(margins) < 0
            or self.positions != self.window.positions(self.shape[2:])
        ):
            return None
        swapped = self.weight.unflatten(0, (self.groups, -1)).transpose(1, 2)
        weight = reshaped(flip(swapped, list(range(3, swapped.ndim))), self.shape[1], -1, *size)
        return _Convolution(weight, self.window._replace(padding=margins), self.groups, gradient.shape)

    def of_image(self, gradient: Tensor) -> Tensor:
        if mirrored := self._mirrored(gradient):
            return mirrored.apply(gradient, None)
        out = empty(self.shape, gradient.dtype)
        for part, room in self._parts(computing_type(gradient.dtype)):
            multiply(
                self._grouped(out[part] if self.is_plain else room), self.matrices.mT, self._grouped(gradient[part])
            )
            if not self.is_plain:
                add_windows(out[part], self.window, room)
        return out

    def of_weight(self, gradient: Tensor, image: Tensor) -> Tensor:
        if self.matrices.shape[1] == self.weight.shape[1] == 1 and (phases := self._phases(image, gradient)):
            return phases.correlate(image, gradient)
        wide, joins_samples = computing_type(image.dtype), math.prod(self.positions) <= SMALL_PLANE and not on_gpu()
        each = None if joins_samples else empty((self.part, *self.matrices.shape), wide)
        sums = empty((tegula.cdiv(len(image), self.part), *self.matrices.shape), wide)
        for number, (part, columns) in enumerate(self._unfolded(image)):
            rows = self._grouped(gradient[part])
            if each is None:
                rows, columns = (reshaped(x.movedim(0, 2), *x.shape[1:3], -1) for x in (rows, columns))
                multiply(sums[number], rows, columns.mT)
            else:
                copy(sums[number], total(multiply(each[: len(columns)], rows, columns.mT), dim=0))
        return converted(sums[0] if len(sums) == 1 else total(sums, dim=0), image.dtype).view(self.weight.shape)


def _gives_channels_last(x: Tensor, weight: Tensor, *geometry: Any) -> bool:
    """Whether PyTorch does: if the image or the weight is, and the kernel that it would pick can."""
    if x.ndim == 3:  # This is a convolution of images one high, and only the weight's layout counts.
        stride, padding, dilation, transposed, extra, groups = geometry
        geometry = [1, *stride], [0, *padding], [1, *dilation], transposed, [0, *extra], groups
        x, weight = empty(x.shape, x.dtype).unsqueeze(2), weight.unsqueeze(2)
    if not (is_channels_last(x) or is_channels_last(weight)):
        return False
    twins = [torch.empty_strided(each.shape, each.stride(), dtype=each.dtype, device=device()) for each in (x, weight)]
    kernel = torch._C._select_conv_backend(*twins, None, *geometry)
    return torch._C._conv_determine_backend_memory_format(*twins, kernel) is not torch.contiguous_format


def _prepare(
    x: Tensor,
    weight: Tensor,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    extra: list[int],
    groups: int,
) -> _Convolution:
    require(x.ndim == weight.ndim and 3 <= x.ndim <= 5 and x.dtype is weight.dtype and weight.numel())
    require(x.dtype in FLOATS or (x.dtype is torch.int64 and not is_cuda()))
    window = Window.of(x.ndim - 2, weight.shape[2:], stride, padding, dilation)
    if not transposed:
        return _Convolution(weight, window, groups, x.shape)
    extra = extra * ((x.ndim - 2) // max(len(extra), 1))
    require(x.shape[1] == len(weight) and len(extra) == x.ndim - 2)
    require(all(0 <= more < max(steps) for more, *steps in zip(extra, window.stride, window.dilation)))
    sizes = [
        (count - 1) * s - 2 * p + d * (k - 1) + more + 1 for count, more, k, s, p, d in zip(x.shape[2:], extra, *window)
    ]
    require(min(sizes) > 0)
    result = _Convolution(weight, window, groups, (len(x), weight.shape[1] * groups, *sizes))
    result.positions = list(x.shape[2:])
    result.is_plain &= not any(extra)
    return result


@implements("convolution", settings=precision_setting)
def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    problem, transposed = _prepare(x, weight, *geometry), geometry[3]
    require(
        bias is None or (bias.dtype is x.dtype and bias.shape == (problem.shape[1] if transposed else len(weight),))
    )
    out = problem.of_image(x) if transposed else problem.apply(x, bias)
    if transposed and bias is not None:
        map_elements(formulas.add, [out], out, bias[(slice(None), *[None] * (x.ndim - 2))])
    return in_format(out, _gives_channels_last(x, weight, *geometry))


@implements("convolution_backward", settings=precision_setting)
def convolution_backward(
    gradient: Tensor, x: Tensor, weight: Tensor, bias_shape: Any, *rest: Any
) -> tuple[Tensor | None, ...]:
    *geometry, wanted = rest
    problem, transposed = _prepare(x, weight, *geometry), geometry[3]
    expected = problem.shape if transposed else (len(x), len(weight), *problem.positions)
    require(gradient.shape == tuple(expected) and gradient.dtype is x.dtype)
    gradient = contiguous(gradient)
    of_x, of_weight, channels_last = None, None, _gives_channels_last(x, weight, *geometry)
    if wanted[0]:
        of_x = in_format(problem.apply(gradient, None) if transposed else problem.of_image(gradient), channels_last)
    if wanted[1]:
        of_weight = in_format(problem.of_weight(*((x, gradient) if transposed else (gradient, x))), channels_last)
    return of_x, of_weight, total(gradient, dim=[0, *range(2, x.ndim)]) if wanted[2] else None


@implements("_conv_depthwise2d", settings=precision_setting)
def depthwise(x: Tensor, weight: Tensor, size: list[int], bias: Tensor | None, *geometry: list[int]) -> Tensor:
    require(x.ndim == 4)
    return convolution(x, weight, bias, *geometry, False, [0], x.shape[1])
