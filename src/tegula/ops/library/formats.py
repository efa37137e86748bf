"""PyTorch's memory formats: where the channels of a result lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

from tegula.ops.elements import copy
from tegula.ops.geometry import format_order
from tegula.ops.planning import Tensor, empty, is_cuda


def is_channels_last(x: Tensor) -> bool:
    """By the order of its strides. It may have gaps."""
    return suggest_memory_format(x) is not torch.contiguous_format


def _empty(shape: Sequence[int], dtype: Any, channels_last: bool) -> Tensor:
    return empty(shape, dtype, format_order(len(shape), torch.channels_last if channels_last else None))


def empty_in_format_of(tensors: Sequence[Tensor], shape: Sequence[int], dtype: Any) -> Tensor:
    """Channels last if all of `tensors` are."""
    return _empty(shape, dtype, all(map(is_channels_last, tensors)) and len(shape) == tensors[0].ndim)


def empty_image(x: Tensor, shape: Sequence[int]) -> Tensor:
    """For the operators that keep channels last on the CPU alone."""
    return empty(shape, x.dtype) if is_cuda() else empty_in_format_of([x], shape, x.dtype)


def in_format(result: Tensor, channels_last: bool) -> Tensor:
    """A contiguous result, or a copy if the format differs."""
    out = _empty(result.shape, result.dtype, channels_last)
    return result if out.is_contiguous() else copy(out, result)
